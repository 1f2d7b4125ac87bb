"""Planted faults get the right verdict."""

import pytest

from bench.snapshot.allocator import MIB, Allocator
from bench.snapshot.workloads import called_from, fragmenting, serving, training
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
