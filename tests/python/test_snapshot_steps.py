"""Steps, annotations, categories and pinned host memory."""

import os
from pathlib import Path

import npukit
import pytest
from npukit.snapshot import HOST, DeviceSnapshot, Snapshot, load

from bench.snapshot.allocator import MIB
from tests.snapshot.jobs import LAYERS, MODULE_CALL, TORCH, Job, in_loop, inside, pinned, trained
from tests.snapshot.tool import HOSTILE, answer, first_device, run, save


def steps_of(snapshot):
    return Snapshot.from_dict(snapshot).steps()["steps"]


def in_mib(holders):
    return {holder["label"]: holder["bytes"] / MIB for holder in holders}


@pytest.mark.parametrize("cpp_frames", [False, True])
def test_inferred_steps_are_the_marked_ones(cpp_frames):
    marked = steps_of(trained(5, leak=True, annotated=True))
    inferred = steps_of(trained(5, leak=True, cpp_frames=cpp_frames))
    assert [step.pop("number") for step in marked] == [5, 6, 7, 8, 9]
    assert [step.pop("number") for step in inferred] == [1, 2, 3, 4, 5]
    assert [step | {"name": ""} for step in inferred] == [step | {"name": ""} for step in marked]
    assert [step["end_bytes"] - step["start_bytes"] for step in inferred[1:]] == [2 * MIB] * 4


def test_calls_that_share_a_backward_pass_are_one_step():
    job = Job()
    for _ in range(3):
        job.step(calls=4)
    assert len(steps_of(job.snapshot())) == 3


@pytest.mark.parametrize("keeps_output", [False, True])
def test_each_call_of_an_inference_loop_is_a_step(keeps_output):
    job = Job()
    for _ in range(6):
        job.free(*job.forward()[: -1 if keeps_output else None])
    report = Snapshot.from_dict(job.snapshot()).leak_report()
    assert (report["steps"], report["leak_count"]) == (6, int(keeps_output))


def test_a_warm_up_loop_has_steps_too():
    job = Job()
    for line in (5, 5, 11, 11, 11):
        job.free(*job.forward(line))
    assert len(steps_of(job.snapshot())) == 5


def test_calls_on_one_batch_are_one_step():
    job = Job()
    for _ in range(2):
        with job.marked("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            job.free(job.take(2, in_loop(10)))
        for _ in range(3):
            job.free(*job.forward())
    assert len(steps_of(job.snapshot(annotated=True))) == 2


def test_batches_of_varying_size_inside_one_forward_are_steps():
    job = Job()
    for size in [2, 8, 4, 16, 2, 4] * 3:
        for line in range(20, 30):
            job.free(job.take(size, in_loop(11, ("/job/ops.py", line, "run"), MODULE_CALL)))
        job.take(2, in_loop(11, ("/job/ops.py", 30, "run"), MODULE_CALL))
    report = Snapshot.from_dict(job.snapshot()).leak_report()
    assert (report["steps"], [leak["frame"]["line"] for leak in report["leaks"]]) == (18, [30])


def test_compiling_makes_no_steps():
    job = Job()
    compiler = in_loop(11, (f"{TORCH}/_dynamo/convert_frame.py", 1, "_compile"), MODULE_CALL)
    for _ in range(10):
        job.free(*[job.take(2, compiler) for _ in range(5)])
    job.forward()
    assert len(steps_of(job.snapshot())) == 1


def test_without_stacks_only_annotations_show_steps():
    job = Job()
    for _ in range(4):
        with job.marked("Optimizer.step#SGD.step"):
            job.free(job.take(2, []))
    assert steps_of(job.snapshot()) == []
    assert len(steps_of(job.snapshot(annotated=True))) == 4


def test_steps_and_annotations_are_moments(tmp_path):
    snapshot = trained(3, annotated=True)
    path = save(tmp_path, snapshot)
    weights, state = 4 * LAYERS, 8 * LAYERS
    gradients = 4 * (LAYERS + 1)
    activations = 2 * (LAYERS + 1)
    for at, mib in {
        "step:5:start": weights,
        "step:5": weights + gradients + state,
        "step:last:peak": weights + gradients + state + 6 + 2,
        "annotation:forward@1": weights + 2 + activations,
        "annotation:forward@1:start": weights + 2,
        "annotation:forward": weights + state + 2 + activations,
        "annotation:ProfilerStep#5:end": weights + gradients + state,
    }.items():
        assert first_device("top", path, "--at", at)["allocated_bytes"] == mib * MIB, at
        assert Snapshot.from_dict(snapshot).state_at(at).total_allocated == mib * MIB
    assert "its steps run from 5 to 7" in run("top", path, "--at", "step:1", status=1).stderr
    assert "no annotation 'loss'" in run("top", path, "--at", "annotation:loss", status=1).stderr
    run("top", path, "--at", "step:x", status=2)
    assert "3 steps, from the annotations" in run("steps", path).stdout
    assert first_device("steps", path) == Snapshot.from_dict(snapshot).steps()


def test_annotations_from_before_a_cut_trace_are_left_out():
    snapshot = trained(4, annotated=True)
    del snapshot["device_traces"][0][: steps_of(snapshot)[2]["first_event"] + 9]
    assert [(step["number"], step["first_event"] == 0) for step in steps_of(snapshot)] == [
        (7, True),
        (8, False),
    ]


def test_metadata_and_user_defined_events_are_annotations(tmp_path):
    job = Job()
    events = job.allocator.events
    first = len(events)
    events.append({"action": "user_defined", "frames": inside(("START", 0, "warm-up"))})
    job.forward()
    events.append({"action": "user_defined", "frames": inside(("END", 0, "warm-up"))})
    for event in events[2:5]:
        event["user_metadata"] = HOSTILE
    path = save(tmp_path, job.snapshot())
    found = first_device("steps", path)["annotations"]
    assert [(one["name"], one["first_event"], one["events"]) for one in found] == [
        (HOSTILE, 2, 3),
        ("warm-up", first, len(events) - first),
    ]
    assert "\x1b" not in run("steps", path).stdout


@pytest.mark.parametrize("cpp_frames", [False, True])
def test_categories_of_a_training_job(tmp_path, cpp_frames):
    snapshot = trained(2, annotated=True, cpp_frames=cpp_frames)
    job = Snapshot.from_dict(snapshot)
    lasting = {"weights": 48, "optimizer_state": 96, "unknown": 2}
    assert in_mib(job.top(at="annotation:forward", by="category")) == lasting | {"activations": 26}
    at_peak = lasting | {"gradients": 52, "temporary": 6}
    assert in_mib(job.top(at="peak", by="category")) == at_peak
    path = save(tmp_path, snapshot)
    summary = first_device("summary", path)
    assert {name: n / MIB for name, n in summary["peak_categories"].items() if n} == at_peak
    assert sum(summary["categories"].values()) == summary["allocated_bytes"]
    assert "optimizer_state" in run("summary", path).stdout
    before = save(tmp_path, trained(0), "before.pickle")
    changes = first_device("diff", before, path, "--by", "category")["changes"]
    assert [change["label"] for change in changes] == ["optimizer_state", "gradients"]


def test_gradients_that_an_optimizer_without_state_frees():
    job = Job()
    for _ in range(2):
        job.backward(job.forward())
        job.zero_grad()
    assert (
        Snapshot.from_dict(job.snapshot()).summary()[0]["peak_categories"]["gradients"] >= 48 * MIB
    )


@pytest.mark.parametrize(
    ("category", "callers"),
    [
        ("kv_cache", [("/vllm/model_runner.py", 1, "_allocate_kv_cache_tensors")]),
        ("kv_cache", [("/transformers/cache_utils.py", 1, "update"), MODULE_CALL]),
        ("activations", [MODULE_CALL, ("/vllm/core.py", 1, "_initialize_kv_caches")]),
        ("unknown", [("/vllm/a.py", 1, "_dummy_run"), ("/vllm/b.py", 1, "_initialize_kv_caches")]),
        ("weights", [("C:\\lib\\torch\\nn\\modules\\linear.py", 1, "__init__")]),
        ("weights", [("/vllm/layers/linear.py", 1, "create_weights")]),
        ("unknown", [("/vllm/model_runner.py", 1, "__init__")]),
        ("gradients", [(f"{TORCH}/nn/parallel/distributed.py", 1, "_ddp_init_helper")]),
    ],
)
def test_a_stack_tells_the_category_without_history(category, callers):
    job = Job()
    job.take(100, in_loop(1, *callers))
    assert Snapshot.from_dict(job.snapshot()["segments"]).top(by="category")[0]["label"] == category


def test_the_files_own_category_wins():
    job = Job()
    job.take(100, in_loop(1, MODULE_CALL))
    job.allocator.events[-1]["category"] = "gradient"
    snapshot = Snapshot.from_dict(job.snapshot())
    assert in_mib(snapshot.top(by="category")) == {"gradients": 100, "weights": 48}
    assert snapshot.device().trace_entries[-1].extra == {"category": "gradient"}


def test_pinned_host_memory_is_shown_apart_from_the_devices(tmp_path):
    snapshot = trained(4) | pinned([MIB] * 6)
    path = save(tmp_path, snapshot)
    summary = answer("summary", path)
    assert [device["device"] for device in summary["devices"]] == [0]
    host = summary["host"]
    assert (host["reserved_bytes"], host["allocated_bytes"]) == (6 * MIB + 64, 6 * MIB)
    assert (host["peak_allocated_bytes"], host["mismatches"]) == (6 * MIB, 0)
    assert in_mib(answer("top", path, "--devices", "host")["host"]["holders"]) == {
        "/job/train.py:31 train": 6
    }
    assert answer("leaks", path)["host"]["verdict"] == "leak"
    assert "Pinned host memory: FAILED" in run("check", path, "--no-leaks", status=3).stdout
    smaller = save(tmp_path, trained(4) | pinned([MIB]), "smaller.pickle")
    assert answer("diff", smaller, path)["host"]["allocated_delta_bytes"] == 5 * MIB
    assert "host" not in answer("oom", path)

    job = Snapshot.from_dict(snapshot)
    assert (job.devices, job.has_host, job.summary()[-1]) == ([0], True, host)
    assert job.device(HOST) == DeviceSnapshot.from_dict(job.device(HOST).to_dict(), HOST)
    assert Snapshot.from_dict(job.device(HOST).to_dict()).device() == job.device(HOST)
    with pytest.raises(npukit.InvalidArgumentError, match="pinned host memory has no oom"):
        job.top(HOST, at="oom")


def test_a_host_segment_without_blocks_is_in_use(tmp_path):
    path = save(tmp_path, {"segments": [], "host_segments": [{"address": 0, "total_size": MIB}]})
    assert "Pinned host memory: 1 segment" in run("summary", path).stdout
    assert answer("summary", path)["host"]["allocated_bytes"] == MIB


@pytest.mark.skipif("NPUKIT_TEST_DATA" not in os.environ, reason="needs NPUKIT_TEST_DATA")
@pytest.mark.parametrize(
    ("name", "steps", "verdict", "largest"),
    [
        ("npu_expandable.pkl", 3, "leak", "optimizer_state"),
        ("cuda_late_start.pickle", 1, "cannot_tell", "activations"),
        ("cuda_full_history.pickle", 2, "cannot_tell", "weights"),
        ("cuda_private_pools.pickle", 0, "cannot_tell", "kv_cache"),
        ("cuda_legacy_oom.pickle", 0, "cannot_tell", "weights"),
    ],
)
def test_real_files(name, steps, verdict, largest):
    job = load(Path(os.environ["NPUKIT_TEST_DATA"]) / "snapshots" / name)
    report = job.leak_report()
    assert (report["steps"], report["verdict"]) == (steps, verdict)
    labels = [holder["label"] for holder in job.top(at="peak", by="category")]
    assert next(label for label in labels if label != "unknown") == largest
