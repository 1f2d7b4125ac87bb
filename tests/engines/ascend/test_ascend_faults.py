"""Whatever befalls the pool, the engine gets a miss at once, and never wrong bytes.

`computed` checks every byte that the model reads, and fails if a process hangs.
"""

import os
import random
import signal

import numpy as np
import pytest
from deployment import BLOCK_TOKENS, Child
from memcache_hybrid import DistributedObjectStore
from prompts import (
    LAYERWISE,
    PLAIN,
    TAIL,
    in_both_modes,
    in_every_mode,
    is_at_rest,
    observer,
    prompt,
)
from releases import IS_STABLE
from support.namespaces import engine_keys, engine_space

SMALL_POOL = {"lend": "2MB", "model": {"num_key_value_heads": 4}}
POOL_BLOCKS = 16


def lease_everything(client):
    with observer() as store, engine_space(store) as space:
        keys = space.keys()
        os.environ["NPUKIT_NAMESPACE"] = space.namespace_name
    assert client.init(0, init_bm=False) == 0
    return client.batch_add_lease(keys, 300_000)


def evict_everything():
    with observer() as store:
        store.put("filler", bytes(store.stats().capacity_bytes))
        assert engine_keys(store) == ["filler"]


def churn():
    with observer() as store:
        for number in range(8):
            store.put(f"filler {number}", bytes(1 << 20))


def remove_everything():
    with observer() as store:
        store.clear()


def gvas_of(worker, keys):
    infos = worker.connector.connector_worker.m_store.batch_get_key_info(keys)
    return [info.gva_list()[0] for info in infos]


def lose_a_block_before_its_lease(worker):
    """Once, between the engine's two calls, as an eviction by another process could."""
    backend = worker.connector.connector_worker.m_store

    def add_lease(keys, *arguments):
        del backend.batch_add_lease
        assert backend.store.remove(keys[2]) == 0
        return backend.batch_add_lease(keys, *arguments)

    backend.batch_add_lease = add_lease


def copy_a_piece_of_each(worker, gvas, direction):
    """As the engine's transfer threads do. Gives the code, and whether the device is untouched."""
    cache = next(iter(worker.caches.values()))[0]
    before = cache.read(1)
    addresses, sizes = (np.full(len(gvas), n) for n in (cache.address(1), cache.block_bytes))
    thread = worker.connector.connector_worker.kv_send_thread
    pieces = np.array(gvas), addresses, sizes, direction
    code = (
        thread._batch_copy_with_limits(*pieces, 0, 0) if IS_STABLE else thread._batch_copy(*pieces)
    )
    return code, cache.read(1) == before


@in_every_mode
def test_a_full_pool_makes_room(deploy, mode):
    engine = deploy(mode, **SMALL_POOL)
    for seed in range(5):
        tokens = prompt(seed, blocks=6)
        assert engine.computed(tokens) == [len(tokens)]
        assert engine.computed(tokens) == [TAIL]

    too_long = prompt(9, blocks=POOL_BLOCKS + 8)
    assert engine.computed(too_long) == [len(too_long)]
    assert engine.computed(too_long)[0] >= 8 * BLOCK_TOKENS
    with observer() as store:
        assert is_at_rest(store)


@in_both_modes
def test_a_wholly_leased_pool_refuses_saves_until_the_holder_dies(deploy, mode):
    engine, old, new = deploy(mode, **SMALL_POOL), prompt(1, POOL_BLOCKS), prompt(2, blocks=4)
    engine.computed(old)
    holder = Child(DistributedObjectStore)
    try:
        assert holder.call(lease_everything) == [0] * POOL_BLOCKS
        for _ in range(2):
            assert engine.computed(new, old) == [len(new), TAIL]
    finally:
        os.kill(holder.pid, signal.SIGKILL)
        os.waitpid(holder.pid, 0)
    assert engine.computed(new) == [len(new)]
    assert engine.computed(new) == [TAIL]


@pytest.mark.parametrize(("mode", "fatal_copy"), [(PLAIN, 1), (LAYERWISE, 3)])
def test_a_worker_killed_in_mid_save_leaves_no_block_and_no_claim(
    deploy, monkeypatch, mode, fatal_copy
):
    survivor = deploy(mode, **SMALL_POOL)
    monkeypatch.setenv("NPUKIT_SIM_RAISE", f"aclrtMemcpyBatch:{fatal_copy}:{signal.SIGKILL:d}")
    victim = deploy(mode, **SMALL_POOL | {"lend": "0GB"})
    tokens = prompt(1, POOL_BLOCKS // 2)
    with pytest.raises(RuntimeError, match=r"EOFError|ConnectionResetError|BrokenPipeError"):
        victim.computed(tokens)
    assert survivor.computed(tokens) == [len(tokens)]
    assert survivor.computed(tokens) == [TAIL]
    evict_everything()  # It needs the room that the victim had reserved.


@pytest.mark.parametrize("mode", [PLAIN, {"load_async": True}, LAYERWISE])
def test_blocks_evicted_between_look_up_and_load_are_recomputed(deploy, mode):
    engine, tokens = deploy(mode, **SMALL_POOL), prompt(1, blocks=6)
    engine.computed(tokens)
    assert engine.computed(tokens, after_look_up=evict_everything)[0] >= len(tokens)


@pytest.mark.skipif(IS_STABLE, reason="it has no use_scheduler_lookup")
def test_blocks_that_the_scheduler_has_leased_outlast_eviction_but_not_removal(deploy):
    engine = deploy(LAYERWISE | {"use_scheduler_lookup": True}, **SMALL_POOL)
    tokens = prompt(1, blocks=6)
    engine.computed(tokens)
    assert engine.computed(tokens, after_look_up=churn) == [TAIL]
    assert engine.computed(tokens, after_look_up=remove_everything)[0] >= len(tokens)


@pytest.mark.skipif(not IS_STABLE, reason="later releases leave that block out")
def test_a_block_that_gets_no_lease_spoils_no_other_in_its_batch(deploy):
    """Release 0.23 copies it all the same, and only logs that the batch has failed."""
    engine, first, second = deploy(LAYERWISE, **SMALL_POOL), *(prompt(n, 4) for n in (1, 2))
    engine.computed(first, second)
    engine.on_workers(lose_a_block_before_its_lease)
    assert engine.computed(first, second) == [2 * BLOCK_TOKENS + 2 * TAIL, TAIL]
    with observer() as store:
        assert store.stats().pinned_objects == 0


def test_an_engine_saves_a_head_whose_tail_it_has_saved_before(deploy):
    """Release 0.23 then writes the tail to its old GVAs, where other keys have the room now."""
    engine, other = (deploy(LAYERWISE, **SMALL_POOL | {"lend": size}) for size in ("2MB", "0GB"))
    head, whole, rival = prompt(1, blocks=2), prompt(1, blocks=5), prompt(2, POOL_BLOCKS // 2)
    other.computed(head)
    assert engine.computed(whole) == [3 * BLOCK_TOKENS + TAIL]
    evict_everything()
    other.computed(rival)
    assert engine.computed(whole) == [len(whole)]
    assert engine.computed(rival, whole) == [TAIL, len(whole) if IS_STABLE else TAIL]
    evict_everything()  # No allocation is left open.


def test_the_gva_of_an_evicted_block_reaches_nothing(deploy):
    """Release 0.23 keeps every GVA that it has saved to, and may write to it again."""
    engine, old, new = deploy(LAYERWISE, **SMALL_POOL), *(prompt(n, POOL_BLOCKS) for n in (1, 2))
    engine.computed(old)
    with observer() as store:
        [gvas] = engine.on_workers(gvas_of, engine_keys(store))
    evict_everything()
    for tokens in (new, old):  # First other keys take the room, then the same keys again.
        engine.computed(tokens)
        for direction in (0, 1):
            [(code, untouched)] = engine.on_workers(copy_a_piece_of_each, gvas, direction)
            assert code < 0 and untouched
        is_saved = tokens is new or not IS_STABLE  # Release 0.23 saves each key only once.
        assert engine.computed(tokens) == [TAIL if is_saved else len(tokens)]
        evict_everything()


@in_every_mode
def test_engines_save_load_and_evict_at_once(deploy, mode):
    engines = [deploy(mode, lend="2MB", tensor_parallel_size=2) for _ in range(2)]
    numbers, asked, computed = random.Random(5), 0, 0
    for _ in range(25):
        for engine in engines:
            prompts = [prompt(numbers.randrange(24), numbers.randrange(4, 12)) for _ in range(3)]
            asked += sum(map(len, prompts))
            engine.start("computed", prompts)
        computed += sum(sum(engine.result()) for engine in engines)
    with observer() as store:
        assert computed < 0.9 * asked and store.stats().evictions > 0
        assert is_at_rest(store)
