"""KV events, as a subscriber of vLLM's own publisher gets them."""

import secrets
import threading

import npukit
import pytest
from npukit.connectors.vllm import announced, events
from rig import BLOCK, BLOCK_BYTES, prompt
from subscriber import Subscriber
from support.namespaces import engine_keys, engine_space
from support.processes import freeze, thaw, wait_for
from test_vllm_cluster import store_on
from test_vllm_hybrids import MODELS
from vllm.config import KVEventsConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange

TOKENS = prompt(100)


@pytest.fixture
def watch(start, monkeypatch):
    """Starts an engine that publishes events. Gives it and a subscriber."""
    monkeypatch.setattr(events, "_SECONDS_BETWEEN_ROUNDS", 0.01)
    subscribers = []

    def start_watched(**settings):
        endpoint = f"inproc://{secrets.token_hex()}"
        subscribers.append(Subscriber(endpoint))
        config = KVEventsConfig(enable_kv_cache_events=True, endpoint=endpoint)
        return start(kv_events_config=config, **settings), subscribers[-1]

    yield start_watched
    for subscriber in subscribers:
        subscriber.socket.close()


def wait_for_rounds(engine, rounds=3):
    table = engine.scheduler.connector._scheduler._events._announced
    goal = table._rounds + rounds
    wait_for(lambda: table._rounds >= goal)


@pytest.mark.parametrize(
    "settings", [{}, {"tp": 2, "pp": 2, "overlap": True}, {"lookahead": 1}], ids=str
)
def test_a_stored_block_is_described_as_vllm_describes_its_own(watch, tmp_path, settings):
    engine, router = watch(enable_lora=True, **settings)
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_model.safetensors").write_bytes(b"adapter")
    image = MultiModalFeatureSpec(None, "image", "a" * 64, PlaceholderRange(offset=20, length=30))
    lora = LoRARequest("chat", 7, str(tmp_path / "adapter"))
    engine.add(TOKENS, new_tokens=20)
    engine.add(TOKENS, cache_salt="salt", mm_features=[image], lora_request=lora)
    engine.finish()
    router.wait_for(7 + 6)
    wait_for(lambda: len(router.blocks("GPU")) == 7 + 6)
    assert router.blocks() == router.blocks("GPU")


@pytest.mark.parametrize("name", ["all three", "two block sizes"])
def test_a_hybrid_announces_each_groups_stored_blocks(watch, store, name):
    engine, router = watch(layers=MODELS[name], blocks=96)
    engine.computes(TOKENS)
    router.wait_for(len(engine_keys(store)))
    groups = engine.scheduler.kv_cache_config.kv_cache_groups
    assert {group for group, _ in router.blocks()} == set(range(len(groups)))
    assert router.blocks().keys() <= router.blocks("GPU").keys()
    for (group, _), block in router.blocks().items():
        own = router.blocks("GPU")[group, block["block_hashes"]]
        assert block["kv_cache_spec_kind"] == own["kv_cache_spec_kind"] is not None
        assert len(block["token_ids"]) == block["block_size"] == groups[group].block_size


DROPS = {
    "eviction": "[s.put(str(i), bytes(8192)) for i in range(9999)]",
    "removal": "s.remove_batch(s.keys())",
    "clear": "s.clear()",
    "expiry": "s.set_limits(ttl=1)",
    "destruction": "npukit.destroy_pool(s.pool, force=True)",
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
def test_an_idle_engine_withdraws_what_another_process_has_dropped(watch, store, python, drop):
    engine, router = watch()
    engine.computes(TOKENS)
    router.wait_for(6)
    name = engine_space(store).namespace_name
    python(f"import npukit; s = npukit.Store(); {drop}", NPUKIT_NAMESPACE=name)
    router.wait_for(0)
    assert len(router.blocks("GPU")) == 6


def test_a_block_needs_every_ranks_part(watch, store):
    engine, router = watch(tp=2, pp=2)
    engine.computes(TOKENS)
    router.wait_for(6)
    space, key = engine_space(store), max(engine_keys(store))
    value = space.get(key)
    space.remove(key)
    router.wait_for(5)
    wait_for_rounds(engine, 5)
    router.wait_for(5)
    space.put(key, value)
    router.wait_for(6)


@pytest.mark.parametrize("role", ["kv_consumer", "kv_producer", "kv_both"])
def test_blocks_that_another_engine_stored_are_announced_once_used(start, watch, role):
    start().computes(TOKENS)
    engine, router = watch(flag={"kv_role": role})
    engine.computes(TOKENS)
    router.wait_for(6)


def test_a_dropped_save_is_not_announced(watch, store):
    engine, router = watch()
    store.put("all", bytes(store.stats().capacity_bytes - BLOCK_BYTES // 2))
    with store.view("all"):
        engine.computes(TOKENS)
    wait_for_rounds(engine)
    assert engine_keys(store) == ["all"] and not router.blocks()


def test_the_checks_are_not_counted(watch, store):
    engine, router = watch()
    engine.computes(TOKENS)
    router.wait_for(6)
    space = engine_space(store)
    space.remove(engine_keys(store)[0])
    before = store.stats(), space.namespace_stats()
    router.wait_for(5)
    wait_for_rounds(engine)
    assert (store.stats(), space.namespace_stats()) == before


def test_they_are_announced_again_after_vllm_clears_its_own_cache(watch):
    engine, router = watch()
    engine.computes(TOKENS)
    router.wait_for(6)
    assert engine.scheduler.reset_prefix_cache()
    engine.computes(prompt(20, seed=1))
    wait_for(lambda: len(router.blocks("GPU")) == 1)
    router.wait_for(7)


def test_new_keys_withdraw_the_old_blocks_even_those_being_saved(watch):
    engine, router = watch(options={"size": "8M", "namespace": "team"})
    engine.computes(TOKENS)
    router.wait_for(6)
    engine.add(prompt(100, seed=1))
    engine.step(after_look_up=engine.scheduler.connector.reset_cache)
    engine.finish()
    engine.computes(prompt(20, seed=2))
    wait_for_rounds(engine)
    router.wait_for(1)


def test_past_its_limit_it_withdraws_the_blocks_that_were_used_longest_ago(watch, monkeypatch):
    monkeypatch.setattr(announced, "_MAX_BLOCKS", 4)
    monkeypatch.setattr(events, "_BLOCKS_AT_ONCE", 3)
    engine, router = watch()
    system, questions = prompt(2 * BLOCK), [prompt(BLOCK, seed) for seed in range(1, 6)]
    for question in questions:
        engine.computes([*system, *question, 0])
    wait_for_rounds(engine)
    router.wait_for(4)
    expected = [system[:BLOCK], system[BLOCK:], *questions[-2:]]
    assert [block["token_ids"] for block in router.blocks().values()] == expected


def test_a_block_that_stays_away_is_forgotten(watch, store, monkeypatch):
    monkeypatch.setattr(announced, "_SECONDS_KEPT_ABSENT", 0)
    engine, router = watch()
    engine.computes(TOKENS)
    router.wait_for(6)
    store.clear()
    wait_for(lambda: not engine.scheduler.connector._scheduler._events._announced._entries)


def test_a_block_on_disk_has_the_medium_storage(watch, tmp_path):
    with npukit.Store(size="8M") as store:
        store.serve(disk=tmp_path / "disk", disk_size="64M")
        engine, router = watch()
        engine.computes(TOKENS)
        router.wait_for(6)
        space, keys, described = engine_space(store), engine_keys(store), dict(router.blocks())
        assert all(space.evict(keys))
        router.wait_for(0, storage=6)
        assert router.blocks("STORAGE") == described
        assert all(space.prefetch(keys))
        router.wait_for(6)


def test_so_has_one_on_another_host_while_it_can_be_found(start, watch, cluster):
    here, peer = cluster.hosts("ab", lookup_timeout="1s")
    store_on(start, peer, here, [TOKENS])
    engine, router = watch(options={"pool": here.pool}, flag={"kv_role": "kv_consumer"})
    assert engine.computes(TOKENS) == 4
    router.wait_for(0, storage=6)
    freeze(cluster.directory.pid)
    router.wait_for(0)
    thaw(cluster.directory.pid)
    router.wait_for(0, storage=6)
    engine_space(peer.store).clear(local=True)
    router.wait_for(0)


def test_without_the_flag_there_is_no_thread(start):
    start().computes(TOKENS)
    assert "npukit-events" not in [thread.name for thread in threading.enumerate()]
