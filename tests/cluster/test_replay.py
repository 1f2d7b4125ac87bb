"""Three hosts in network namespaces take the requests of a trace in turn."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

BLOCK_BYTES = 4096
_RAMP = np.arange(BLOCK_BYTES // 8, dtype=np.uint64)

pytestmark = pytest.mark.timeout(900)


def conversations(count):
    """Each request repeats an open conversation, and adds a turn."""
    rng, ids = random.Random(4), iter(range(1, 1 << 40))
    chats = [[0] for _ in range(300)]
    for _ in range(count):
        which = rng.randrange(len(chats))
        history = chats[which] if rng.random() < 0.6 else [0]
        chats[which] = history + [next(ids) for _ in range(rng.randint(2, 20))]
        yield chats[which]


@pytest.fixture
def trace(tmp_path):
    if folder := os.environ.get("NPUKIT_TEST_DATA"):
        return Path(folder, "traces/conversation_trace.jsonl")
    lines = [json.dumps({"hash_ids": ids}) + "\n" for ids in conversations(4000)]
    (tmp_path / "trace.jsonl").write_text("".join(lines))
    return tmp_path / "trace.jsonl"


def requests_of(trace):
    return [json.loads(line)["hash_ids"] for line in trace.read_text().splitlines()]


def contents(ids):
    """Every word follows from its block and its place."""
    return (np.array(ids, np.uint64)[:, None] << np.uint64(20)) + _RAMP


def serve(here, ids):
    """What `npukit store replay` does with a request. A block counts once it has been read."""
    keys, expected = list(map(str, ids)), contents(ids)
    promised = here.client.longest_prefix(keys)
    blocks = np.zeros_like(expected[:promised])
    found = here.client.get_into_batch(keys[:promised], blocks)
    corrupt = int((blocks != expected[:promised])[found].any(axis=1).sum())
    hits = [*found, False].index(False)
    here.client.put_batch(keys[hits:], expected[hits:])
    return Counter(blocks=len(ids), hits=hits, lost=promised - hits, corrupt=corrupt)


def replay(hosts, requests):
    totals = Counter()
    for turn, ids in enumerate(requests):
        totals += hosts[turn % len(hosts)].client.run(serve, ids)
    return totals


def rate(totals):
    return 100 * totals["hits"] / totals["blocks"]


@pytest.mark.parametrize("blocks", [2001, 10_002, 30_000])
def test_three_hosts_hit_as_one_pool_of_their_size(network, trace, cli, report, blocks):
    hosts = network.hosts("abc", blocks // 3 * BLOCK_BYTES)
    totals = replay(hosts, requests_of(trace))
    alone = cli("replay", trace, "--blocks", blocks, "--block-size", BLOCK_BYTES, "--json")
    one_pool = json.loads(alone.stdout)
    target = 100 * one_pool["hit_blocks"] / one_pool["blocks"]
    report(f"{rate(totals):.2f}% against {target:.2f}%, {totals['lost']} blocks lost in between")
    assert totals["corrupt"] == 0 and totals["blocks"] == one_pool["blocks"]
    assert rate(totals) > target - 3
    assert all(host.store.traffic().remote_hits.values > 0 for host in hosts)


def test_no_block_is_corrupt_after_a_restart_and_a_loss(network, trace, report):
    a, b, c = hosts = network.hosts("abc", 3334 * BLOCK_BYTES, lookup_timeout=None)
    requests = requests_of(trace)
    third, outage = len(requests) // 3, len(requests) // 50
    phases = {"at first": replay(hosts, requests[:third])}
    network.stop_directory()
    phases["with no directory"] = replay(hosts, requests[third : third + outage])
    network.start_directory()
    phases["after its restart"] = replay(hosts, requests[third + outage : 2 * third])
    remote_hits = a.store.traffic().remote_hits.values
    network.cut_off(c)
    c.agent.kill()
    phases["with two hosts"] = replay([a, b], requests[2 * third :])

    report(", ".join(f"{rate(totals):.1f}% {name}" for name, totals in phases.items()))
    assert all(totals["corrupt"] == 0 < totals["hits"] for totals in phases.values())
    assert a.store.traffic().remote_hits.values > remote_hits
    assert [host.store.check() for host in hosts] == [[], [], []]
