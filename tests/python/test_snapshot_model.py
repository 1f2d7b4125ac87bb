"""The entities, and replay against an allocator that ran forwards."""

import copy
import gc
import pickle
import random

import pytest
from npukit.snapshot import (
    ACTIONS,
    AllocatorHooker,
    Block,
    DeviceSnapshot,
    Segment,
    SimulateDeviceSnapshot,
    SimulateHooker,
    Snapshot,
    TraceEntry,
)

from bench.snapshot.allocator import MIB, Allocator
from bench.snapshot.workloads import called_from, fragmenting


class Watched(Allocator):
    """Keeps its state after every event."""

    def __init__(self, **options):
        super().__init__(**options)
        self.states = [[]]

    def record(self, *event):
        super().record(*event)
        self.states.append(self.segments())


def random_run(seed):
    rng = random.Random(seed)
    allocator = Watched(npu=seed % 2 == 0, expandable=seed % 4 < 2, capacity=300 * MIB)
    live, pending = [], []
    for _ in range(110):
        choice = rng.random()
        if choice < 0.5 or not live:
            size = rng.choice(
                [
                    512,
                    4096,
                    MIB,
                    rng.randint(1, MIB),
                    rng.randint(MIB, 6 * MIB),
                    rng.randint(MIB, 30 * MIB),
                ]
            )
            pool = (0, 1) if rng.random() < 0.1 else (0, 0)
            live += filter(
                None,
                [
                    allocator.allocate(
                        size, called_from("f", rng.randrange(5)), int(rng.random() < 0.2), pool
                    )
                ],
            )
        elif choice < 0.8:
            allocator.free(live.pop(rng.randrange(len(live))))
        elif choice < 0.87:
            pending.append(live.pop(0))
            allocator.request_free(pending[-1], [])
        elif choice < 0.94 and pending:
            allocator.complete_free(pending.pop(0), [])
        else:
            allocator.empty_cache()
    return allocator


def outline(segments):
    """What a cut trace can still give exactly: all but the sizes and stacks of older blocks."""
    return [
        (
            s["address"],
            s["total_size"],
            s["stream"],
            [
                (b["address"], b["requested_size"], b["state"])
                for b in s["blocks"]
                if b["state"] != "inactive"
            ],
        )
        for s in segments
    ]


@pytest.mark.parametrize("seed", range(16))
def test_replay_recovers_every_state(seed):
    allocator = random_run(seed)
    replay = Snapshot.from_dict(allocator.snapshot()).replay()
    assert replay.mismatches == []
    for position, expected in reversed(list(enumerate(allocator.states))):
        replay.rewind(position)
        assert [segment.to_dict() | {"frames": []} for segment in replay.segments] == expected
        totals = [
            sum(s[key] for s in expected) for key in ("total_size", "allocated_size", "active_size")
        ]
        assert [replay.total_reserved, replay.total_allocated, replay.total_activated] == totals


@pytest.mark.parametrize("seed", range(4))
def test_replay_of_a_cut_trace(seed):
    allocator = random_run(seed)
    snapshot = Snapshot.from_dict(
        {"segments": allocator.segments(), "device_traces": [allocator.events[80:]]}
    )
    for event, expected in enumerate(allocator.states[80:], -1):
        assert outline(s.to_dict() for s in snapshot.state_at(event).segments) == outline(expected)
    assert "history is cut" in snapshot.summary()[0]["notes"][0]


def test_a_mismatch_is_counted_and_replay_goes_on():
    snapshot = fragmenting()
    snapshot["device_traces"][0].insert(150, {"action": "alloc", "addr": 64, "size": 8})
    replay = Snapshot.from_dict(snapshot).replay()
    assert (replay.mismatch_count, replay.mismatches[0][0]) == (1, 150)
    assert replay.rewind(0)
    assert (replay.segments, replay.total_allocated) == ([], 0)


def test_workspace_events_are_no_mismatch():
    snapshot = fragmenting()
    where = {"addr": 1 << 20, "size": 2 * MIB, "stream": 7}
    snapshot["device_traces"][0][:0] = [
        {"action": a, **where} for a in ("workspace_snapshot", "segment_alloc", "alloc")
    ]
    snapshot["segments"].append(
        {
            "address": 1 << 20,
            "total_size": 2 * MIB,
            "stream": 7,
            "blocks": [{"size": 2 * MIB, "state": "inactive"}],
        }
    )
    loaded = Snapshot.from_dict(snapshot)
    assert loaded.replay().mismatches == []
    assert loaded.top(by="pool")[1] == {
        "label": "workspace",
        "bytes": 0,
        "blocks": 0,
        "reserved_bytes": 2 * MIB,
    }


def test_rounding_follows_the_settings():
    where = {"addr": 0, "size": 1200 * 1024}
    events = [{"action": "alloc", **where}, {"action": "free", **where}]
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "", "roundup_power2_divisions": {"1": 4}}
    snapshot = {
        "segments": [{"address": 0, "total_size": 20 * MIB}],
        "device_traces": [events],
        "allocator_settings": settings,
    }
    assert Snapshot.from_dict(snapshot).summary()[0]["peak_allocated_bytes"] == 1280 * 1024


def test_hooks_see_each_event_and_can_stop():
    class Hooker(SimulateHooker):
        def pre_undo_event(self, event, snapshot):
            seen.append((event.idx, snapshot.total_reserved))
            return event.idx > 1

    seen = []
    simulation = SimulateDeviceSnapshot(fragmenting(), 0)
    simulation.register_hooker(Hooker())
    assert not simulation.replay()
    assert (seen[0], seen[-1], len(seen)) == ((220, 400 * MIB), (1, 20 * MIB), 220)


def test_allocator_hooks_see_each_block_and_segment():
    class Hooker(AllocatorHooker):
        def pre_replay_alloc_block(self, block, snapshot):
            seen.append((block.state, block.size, block.free_event_idx, snapshot.total_activated))

        def post_replay_free_block(self, block, snapshot):
            seen.append((block.state, block.size, block.alloc_event_idx, snapshot.total_activated))

        def post_replay_map_or_alloc_segment(self, segment, snapshot):
            seen.append((segment.free_or_unmap_event_idx, snapshot.total_reserved))
            assert snapshot.segments[0].blocks == []

        def pre_replay_unmap_or_free_segment(self, segment, snapshot):
            seen.append((segment.alloc_or_map_event_idx, segment.free_or_unmap_event_idx))

    seen, allocator = [], Allocator()
    allocator.free(allocator.allocate(1000, []))
    allocator.empty_cache()
    simulation = SimulateDeviceSnapshot(allocator.snapshot(), 0)
    simulation.register_allocator_hooker(Hooker())
    simulation.unregister_allocator_hooker(simulation.register_allocator_hooker(Hooker()))
    assert simulation.replay()
    assert seen == [
        (4, 2 * MIB),
        ("active_pending_free", 1536, 3, 0),
        ("active_allocated", 1536, 1, 0),
        (0, 4),
    ]


def test_events_are_made_on_demand_and_keep_edits():
    def entries():
        return sum(isinstance(thing, TraceEntry) for thing in gc.get_objects())

    gc.collect()
    before = entries()
    snapshot = Snapshot.from_dict(fragmenting())
    device, columns = snapshot.device(), snapshot.columns()
    assert entries() == before
    assert (ACTIONS[columns["action"][-1]], columns["reserved"].max()) == ("oom", 400 * MIB)
    device.trace_entries[1].size = 7
    device.trace_entries[1].frames[1].name = "renamed"
    del device.trace_entries[0]
    event = device.to_dict()["device_traces"][0][0]
    assert (event["size"], event["frames"][1]["name"]) == (7, "renamed")
    assert pickle.loads(pickle.dumps(device)) == device


def test_entities_keep_what_they_read():
    snapshot = fragmenting()
    device = DeviceSnapshot.from_dict(snapshot, 0)
    assert device.to_dict() == snapshot
    assert copy.deepcopy(device) == device
    oom = device.trace_entries[-1]
    assert (oom.addr, oom.device_free, oom.idx) == (-1, 0, 220)
    assert oom.get_callstack().splitlines()[:2] == [
        "/job/main.py:12 <module>",
        "/job/train.py:90 attention",
    ]
    assert device.trace_entries[1].frames[0] is oom.frames[0]
    assert DeviceSnapshot.from_dict(snapshot, 1).to_dict() == {
        "segments": [],
        "device_traces": [[], []],
    }
    assert len(DeviceSnapshot.from_dict(snapshot, 0, True).segments[0].blocks) == 2


def test_finders_and_builders():
    device = DeviceSnapshot.of(0, [Segment(0, 100, 1), Segment(10, 10, 2), Segment(30, 5, 2)], [])
    found = [
        device.find_segment_idx_by_addr(*query)
        for query in [(50,), (15, 1), (15, 2), (50, 2), (100,)]
    ]
    assert found == [0, 0, 1, -1, -1]
    event = DeviceSnapshot.from_dict(
        {"device_traces": [[], fragmenting()["device_traces"][0]]}, 1
    ).trace_entries[0]
    segment = Segment.build_from_event(event, True)
    assert (segment.device, segment.segment_type, segment.blocks[0].segment_ptr) == (
        1,
        "large",
        segment,
    )
    assert [
        segment.find_block_idx_by_block_addr(event.addr + at) for at in (-1, 0, event.size)
    ] == [-1, 0, -1]
    assert Block.build_from_event(event).valid_sub_block(event.addr + 1, event.size - 1)
