"""Planted faults get the right verdict."""

import json
import pickle

import pytest
from npukit.snapshot import Snapshot, loads

from bench.snapshot.allocator import MIB, Allocator
from bench.snapshot.workloads import called_from, fragmenting, serving, training
from tests.snapshot.jobs import MODULE_CALL, Job, in_loop, inside, trained
from tests.snapshot.tool import answer, first_device, run, save


@pytest.mark.parametrize(
    "options", [{}, {"steps": 4}, {"steps": 7}, {"steps": 12, "weights": 2000}, {"leak": 512}]
)
def test_a_leak_is_found_and_nothing_else(tmp_path, options):
    path = save(tmp_path, training(**{"leak": MIB, **options}))
    assert [leak["label"] for leak in first_device("leaks", path)["leaks"]] == [
        "/job/train.py:77 log_loss"
    ]
    assert "train.py:77" in first_device("oom", path)["notes"][0]
    assert "train.py:77" in run("check", path, "--no-leaks", status=3).stdout


@pytest.mark.parametrize("steps", [1, 2, 3, 6, 30])
def test_weights_warm_up_and_activations_are_no_leak(tmp_path, steps):
    path = save(tmp_path, training(steps=steps))
    assert first_device("oom", path)["ooms"] == []
    assert answer("check", path, "--no-leaks", "--no-oom")["ok"]


def test_an_optimizers_first_step_is_no_leak(tmp_path):
    allocator = Allocator()
    step = [
        *called_from("step", 7),
        {"filename": "/lib/torch/optim/optimizer.py", "line": 1, "name": "wrapper"},
    ]
    for _ in range(50):
        allocator.allocate(MIB, step)
        allocator.free(allocator.allocate(MIB, called_from("step", 8)))
    assert first_device("leaks", save(tmp_path, allocator.snapshot()))["leaks"] == []


def test_random_lifetimes_are_no_leak(tmp_path):
    assert first_device("leaks", save(tmp_path, serving(20_000)))["leaks"] == []


def test_fragmentation(tmp_path):
    path = save(tmp_path, fragmenting())
    (oom,) = first_device("oom", path)["ooms"]
    assert (oom["verdict"], oom["free_bytes"], oom["largest_free_block_bytes"]) == (
        "fragmented",
        200 * MIB,
        4 * MIB,
    )
    assert oom["setting"] == "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True"
    assert "/job/train.py:90 attention" in run("oom", path).stdout
    assert first_device("summary", path)["fragmentation"] == 0.5
    assert first_device("leaks", path)["leaks"] == []


def filled(capacity, **where):
    allocator = Allocator(npu=False, capacity=capacity * MIB)
    return allocator, [
        allocator.allocate(20 * MIB, called_from("fill", 1), **where) for _ in range(10)
    ]


def last_verdict(folder, allocator, *options):
    assert allocator.allocate(40 * MIB, []) is None
    return first_device("oom", save(folder, allocator.snapshot()), *options)["ooms"][-1]["verdict"]


def test_really_full_unless_the_device_is_larger(tmp_path):
    allocator, _ = filled(210)
    assert last_verdict(tmp_path, allocator) == "full"
    assert last_verdict(tmp_path, allocator, "--capacity", "220M") == "full"
    assert last_verdict(tmp_path, allocator, "--capacity", "1G") == "outside_allocator"


def test_memory_taken_away_during_the_trace(tmp_path):
    allocator, blocks = filled(210)
    for block in blocks[2:]:
        allocator.free(block)
    allocator.capacity = 50 * MIB
    assert last_verdict(tmp_path, allocator) == "outside_allocator"


def test_held_by_a_pool(tmp_path):
    allocator, blocks = filled(210, pool=(0, 1))
    for block in blocks:
        allocator.free(block)
    assert last_verdict(tmp_path, allocator) == "held_elsewhere"


def test_held_by_a_stream(tmp_path):
    allocator = Allocator(capacity=200 * MIB)
    allocator.free(allocator.allocate(190 * MIB, [], stream=1))
    allocator.allocate(2 * MIB, [], stream=1)
    assert last_verdict(tmp_path, allocator) == "held_elsewhere"


def test_an_unrecorded_request(tmp_path):
    path = save(tmp_path, fragmenting()["segments"])
    verdicts = [
        first_device("oom", path, "--request", size)["ooms"][0]["verdict"] for size in ("64M", "1G")
    ]
    assert verdicts == ["fragmented", "full"]


def test_check_names_a_leak_by_the_users_own_frame(tmp_path):
    check = ["check", save(tmp_path, training(leak=MIB)), "--no-leaks"]
    assert "train.py:77" in run(*check, status=3).stdout
    assert "main.py:12" in run(*check, "--own", "main.py", status=3).stdout


def test_top_at_each_moment(tmp_path):
    path = save(tmp_path, fragmenting())
    for at, blocks in {"end": 50, "peak": 100, "oom": 50, "1": 1}.items():
        (holder,) = first_device("top", path, "--at", at)["holders"]
        assert (holder["label"], holder["bytes"]) == ("/job/train.py:30 batch", blocks * 4 * MIB)
    assert first_device("top", path, "--own", "main.py")["holders"][0]["frame"]["line"] == 12
    assert first_device("top", path, "--by", "stream")["holders"][0]["reserved_bytes"] == 400 * MIB
    assert "functional.py:2450" in run("top", path, "--by", "stack").stdout
    assert "no event 221" in run("top", path, "--at", 221, status=1).stderr
    assert "(it has: 0)" in run("top", path, "--device", 1, status=1).stderr
    run("top", path, "--at", "noon", status=2)


def test_diff(tmp_path):
    clean, leaky = save(tmp_path, training()), save(tmp_path, training(leak=512), "leaky.pickle")
    for files, sign in (((clean, leaky), 1), ((leaky, clean), -1)):
        (change,) = first_device("diff", *files)["changes"]
        assert (change["label"], change["delta_bytes"]) == (
            "/job/train.py:77 log_loss",
            sign * 29 * 1024,
        )


def test_check(tmp_path):
    snapshot = fragmenting()
    path = save(tmp_path, snapshot)
    run("check", path, "--max-peak", "400M", "--max-fragmentation", "50%")
    for budget in (
        ["--max-peak", "399M"],
        ["--max-allocated", "1M"],
        ["--max-fragmentation", "49"],
        ["--no-oom"],
    ):
        assert (
            first_device("check", path, *budget, status=3)["problems"][0]["check"] == budget[0][2:]
        )
    snapshot["segments"][0]["allocated_size"] += 512
    assert "allocated_size" in run("check", save(tmp_path, snapshot), status=3).stdout


def leaking_lines(folder, allocator):
    leaks = first_device("leaks", save(folder, allocator.snapshot()))["leaks"]
    return sorted(leak["frame"]["line"] for leak in leaks)


def test_a_leak_in_an_optimizers_closure(tmp_path):
    allocator = Allocator()
    step = ("/lib/torch/optim/optimizer.py", 1, "wrapper")
    closure = ("/site-packages/lightning/automatic.py", 131, "closure")
    for _ in range(20):
        allocator.allocate(MIB, inside(("/job/train.py", 7, "training_step"), closure, step))
        allocator.free(allocator.allocate(MIB, inside(("/job/train.py", 8, "f"), closure, step)))
    assert leaking_lines(tmp_path, allocator) == [7]


def test_a_leak_that_was_dropped_after_the_failure(tmp_path):
    allocator, kept = Allocator(capacity=102 * MIB), []
    while block := allocator.allocate(4 * MIB, called_from("log_loss", 77)):
        kept.append(block)
        allocator.free(allocator.allocate(512, called_from("forward", 41)))
    for block in kept:
        allocator.free(block)
    allocator.allocate(4, called_from("barrier", 99))
    assert leaking_lines(tmp_path, allocator) == [77]


@pytest.mark.parametrize(("passes", "lines"), [(1, []), (10, [10, 30])])
def test_the_layers_of_one_forward_pass_are_no_steps(tmp_path, passes, lines):
    allocator = Allocator()
    model = [MODULE_CALL, ("/job/main.py", 5, "<module>")]
    layer = [MODULE_CALL, ("/job/model.py", 11, "forward"), *model]
    for _ in range(passes):
        allocator.allocate(MIB, inside(("/job/model.py", 10, "forward"), *model))
        for _ in range(24):
            allocator.allocate(MIB, inside(("/job/model.py", 30, "forward"), *layer))
            temporary = inside(("/job/model.py", 31, "f"), *layer, ("??", 0, "_start"))
            allocator.free(allocator.allocate(MIB, temporary))
    assert leaking_lines(tmp_path, allocator) == lines


@pytest.mark.parametrize(("passes", "lines"), [(1, []), (10, [1])])
def test_the_layers_of_one_backward_pass_are_no_steps(tmp_path, passes, lines):
    allocator = Allocator()
    engine = ("??", 0, "torch::autograd::Engine::evaluate_function(GraphTask&)")
    for _ in range(passes):
        allocator.free(allocator.allocate(MIB, called_from("forward", 41)))
        for _ in range(24):
            allocator.allocate(MIB, inside(("mm.cpp", 1, "MmBackward0"), engine))
            allocator.free(allocator.allocate(MIB, inside(("mm.cpp", 2, "MulBackward0"), engine)))
    assert leaking_lines(tmp_path, allocator) == lines


def test_a_request_that_fits_gets_no_verdict(tmp_path):
    path = save(tmp_path, fragmenting()["segments"])
    device = first_device("oom", path, "--request", "2M")
    assert (device["ooms"], "fits in the final state" in device["notes"][0]) == ([], True)
    (small,) = first_device("oom", path, "--request", "4K")["ooms"]
    assert "separate segments" in small["explanation"]


def test_oom_text_shows_the_devices_that_failed(tmp_path):
    snapshot = fragmenting()
    snapshot["segments"].append({"device": 1, "address": 0, "total_size": 2 * MIB})
    path = save(tmp_path, snapshot)
    assert "Device 1" not in run("oom", path).stdout
    assert len(answer("oom", path)["devices"]) == 2


def with_free_segments(*, expandable=False, stream=0):
    """40 MiB are in use, and three times 40 MiB are cached."""
    allocator = Allocator(npu=False, expandable=expandable)
    allocator.allocate(40 * MIB, [])
    for block in [allocator.allocate(40 * MIB, [], stream=stream) for _ in range(3)]:
        allocator.free(block)
    return allocator


@pytest.mark.parametrize("options", [{}, {"stream": 1}, {"expandable": True}])
def test_wholly_free_memory_is_no_fragmentation(tmp_path, options):
    snapshot = with_free_segments(**options).snapshot()
    path = save(tmp_path, snapshot)
    device = first_device("oom", path, "--request", "100M")
    assert (device["ooms"], device["request_fits"]) == ([], True)
    (oom,) = Snapshot.from_dict(snapshot).ooms(request="130M")
    assert (oom["verdict"], oom["setting"], oom["releasable_bytes"]) == ("full", None, 120 * MIB)


def test_free_segments_at_a_recorded_failure_point_to_graph_capture():
    snapshot = with_free_segments().snapshot()
    snapshot["device_traces"][0].append({"action": "oom", "size": 100 * MIB, "device_free": 0})
    (oom,) = Snapshot.from_dict(snapshot).ooms()
    assert (oom["verdict"], oom["setting"]) == ("held_elsewhere", None)
    assert "graph is being captured" in oom["explanation"]


def test_holes_are_fragmentation_if_they_make_up_what_free_segments_lack():
    allocator = Allocator(npu=False)
    blocks = [allocator.allocate(4 * MIB, []) for _ in range(50)]
    for block in blocks[:40:2] + blocks[40:]:
        allocator.free(block)
    (oom,) = Snapshot.from_dict(allocator.snapshot()).ooms(request="100M")
    assert oom["verdict"] == "fragmented"
    assert (oom["free_bytes"], oom["releasable_bytes"]) == (80 * MIB, 40 * MIB)


@pytest.mark.parametrize("size", [65 << 30, 1 << 50, 1 << 59, 2**63, 2**64 - 512, 2**80, -512])
@pytest.mark.parametrize("encode", [pickle.dumps, lambda record: json.dumps(record).encode()])
@pytest.mark.parametrize("capacity", [None, "64G"])
def test_a_request_larger_than_the_device(size, encode, capacity):
    snapshot = with_free_segments().snapshot()
    failure = {"action": "oom", "size": size, "device_free": 60 << 30, "frames": in_loop(7)}
    snapshot["device_traces"][0].append(failure)
    (oom,) = loads(encode(snapshot)).ooms(capacity=capacity)
    assert (oom["verdict"], oom["setting"]) == ("too_large", None)
    assert oom["requested_bytes"] == (size if 0 < size < 2**63 else 2**63 - 1)
    assert "Check the size at /job/train.py:7" in oom["advice"]


def test_an_unrecorded_request_larger_than_the_device(tmp_path):
    oom = ["oom", save(tmp_path, training())]
    assert "larger than any device" in run(*oom, "--request", "5000T").stdout
    assert "which has 64 GiB" in run(*oom, "--request", "65G", "--capacity", "64G").stdout


@pytest.mark.parametrize("cpp_frames", [False, True])
@pytest.mark.parametrize(
    ("steps", "leak", "verdict"),
    [
        (1, False, "cannot_tell"),
        (2, True, "cannot_tell"),
        (3, False, "cannot_tell"),
        (3, True, "leak"),
        (4, False, "no_leak"),
        (20, True, "leak"),
    ],
)
def test_a_leak_verdict_needs_a_few_steps(steps, leak, verdict, cpp_frames):
    report = Snapshot.from_dict(trained(steps, leak=leak, cpp_frames=cpp_frames)).leak_report()
    assert (report["steps"], report["verdict"]) == (steps, verdict)
    assert [one["frame"]["line"] for one in report["leaks"]] == [15] * (verdict == "leak")


@pytest.mark.parametrize("annotated", [False, True])
@pytest.mark.parametrize(
    ("leaking", "verdict"),
    [
        (range(55, 60), "leak"),
        (range(48, 60), "leak"),
        (range(58, 60), "no_leak"),
        (range(50, 55), "no_leak"),
    ],
)
def test_growth_that_begins_late_is_a_leak_if_it_lasts(leaking, verdict, annotated):
    job = Job()
    for number in range(60):
        with job.marked(f"ProfilerStep#{number}"):
            job.step(leak=number in leaking)
    report = Snapshot.from_dict(job.snapshot(annotated=annotated)).leak_report()
    assert report["verdict"] == verdict


def test_growth_in_a_loop_within_one_step_is_no_leak(tmp_path):
    job = Job()
    job.forward()
    for _ in range(20):
        job.take(2, in_loop(12))
        job.free(job.take(2, in_loop(13)))
    path = save(tmp_path, job.snapshot())
    assert "cannot tell" in run("leaks", path).stdout
    assert "too few to rule out a leak" in run("check", path, "--no-leaks").stderr
