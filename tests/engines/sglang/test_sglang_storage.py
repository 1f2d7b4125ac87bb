"""SGLang's cache controller saves and loads through our own back end. Every byte is checked."""

import ctypes
import random
from types import SimpleNamespace

import npukit
import pytest
import torch
from back_end import NPU_LAYOUT, host_pool, slots
from npukit.connectors.sglang.pages import Pages, servable_lengths
from server import MODELS, serve
from sglang.srt.managers.scheduler_components import weight_updater
from sglang.srt.mem_cache.cpp_utils.native_hash import ensure_native_hash
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from support.namespaces import engine_namespaces, engine_space


@pytest.fixture(autouse=True)
def kept():
    ensure_native_hash()  # SGLang compiles it at its first use.
    with npukit.Store(size="16M", keep=True) as store:
        yield store


def load_then_save(server):
    found = server.load(6)
    server.save(4)
    return found


@pytest.mark.parametrize("model", MODELS)
def test_a_second_server_loads_what_the_first_saved(tmp_path, model):
    assert [serve(tmp_path, load_then_save, model, ranks=2) for _ in range(2)] == [0, 4]


def test_host_layouts_do_not_mix(tmp_path):
    layouts = ["layer_first", "page_first_direct"] * 2
    found = [serve(tmp_path, load_then_save, hicache_mem_layout=layout) for layout in layouts]
    assert found == [0, 0, 4, 4]


@pytest.mark.parametrize(
    ("model", "settings", "found"),
    [
        ("mla", {}, 4),
        ("full", {}, 0),
        ("mla_mamba", {}, 0),
        ("window", {"hicache_mem_layout": "page_head", "options": {"tp_lcm_size": 2}}, 4),
    ],
)
def test_another_tensor_parallel_size(tmp_path, model, settings, found):
    serve(tmp_path, lambda server: server.save(4), model, **settings)
    assert serve(tmp_path, lambda server: server.load(6), model, ranks=2, **settings) == found


@pytest.mark.parametrize(("model", "found"), [("mamba", [0, 3, 3, 7]), ("window", [0, 3, 3, 7])])
def test_a_hit_ends_where_a_state_or_a_window_was_saved(tmp_path, model, found):
    serve(tmp_path, lambda server: [server.save(3), server.save(7, start=3)], model)
    assert serve(tmp_path, lambda server: [server.load(n) for n in (2, 3, 6, 9)], model) == found


def test_ranks_agree_on_a_length_that_each_has_a_state_for(kept, tmp_path):
    def script(server):
        server.save(2)
        server.save(6 if server.rank else 4)
        server.save(8 if server.rank else 7)
        torch.distributed.barrier()
        return server.load(9)

    assert serve(tmp_path, script, "mamba", ranks=2) == 2
    [space] = engine_namespaces(kept)
    assert (space.asked_tokens, space.served_tokens) == (9 * 16, 7 * 16)  # Once, by the first rank.


def test_servable_lengths_are_those_whose_pages_are_all_stored():
    chance = random.Random(1)
    for _ in range(300):
        stored, n = [chance.random() < 0.8 for _ in range(12)], chance.randint(1, 4)
        for policy, needs in {
            PoolHitPolicy.ALL_PAGES: lambda end, n: range(end),
            PoolHitPolicy.TRAILING_PAGES: lambda end, n: range(max(0, end - n), end),
            PoolHitPolicy.BLOCK_GROUPS: lambda end, n: range(n - 1, end, n),
        }.items():
            step = n if policy == PoolHitPolicy.BLOCK_GROUPS else 1
            ends = {end for end in range(step, 13, step) if all(stored[i] for i in needs(end, n))}
            transfer = PoolTransfer("side", keys=["key"] * n, hit_policy=policy, block_pages=n)
            assert servable_lengths(transfer, stored) == ends


def test_other_weights_miss_and_tokens_are_counted(kept, tmp_path):
    assert [serve(tmp_path, load_then_save, weights=w) for w in (1, 2, 1)] == [0, 0, 4]
    counts = sorted((s.name[:5], s.asked_tokens, s.served_tokens) for s in engine_namespaces(kept))
    assert counts == [("tiny-", 96, 0), ("tiny-", 192, 64)]


def test_pages_of_old_weights_are_lost_with_an_update_and_with_the_flush_after_it(kept, tmp_path):
    def script(server):
        found = [server.load(6)]
        server.controller.reset()
        found.append(server.load(6))
        with pytest.raises(AttributeError):  # It has no model, and a failure counts too.
            WeightUpdater.update_weights_from_disk(None, "other", "auto")
        found.append(load_then_save(server))  # The prefix tree still holds the old pages.
        server.controller.reset()
        server.weights = 2
        return [*found, load_then_save(server), server.load(6)]

    serve(tmp_path, load_then_save)
    assert serve(tmp_path, script) == [4, 4, 0, 0, 4]
    assert serve(tmp_path, load_then_save) == 4
    assert kept.stats().objects == 4  # The private pages went with their server.


@pytest.mark.parametrize(("has_backup", "found"), [(False, 0), (True, 4)])
def test_weights_that_are_resumed_without_a_backup_have_changed(tmp_path, has_backup, found):
    def script(server):
        server.save(4)
        model = torch.nn.Module()
        weight_updater._import_static_state(model, weight_updater._export_static_state(model))
        return server.load(4)

    settings = {"enable_memory_saver": True, "enable_weights_cpu_backup": has_backup}
    assert serve(tmp_path, script, **settings) == found


@pytest.mark.parametrize(
    ("layout", "mla"),
    [
        *((layout, False) for layout in ("layer_first", "page_first", "page_head")),
        *((layout, True) for layout in ("layer_first", "page_first", NPU_LAYOUT)),
    ],
)
def test_block_ids_name_the_bytes_that_sglangs_addresses_do(kept, layout, mla):
    config = SimpleNamespace(tp_rank=0, tp_size=1, pp_rank=0, attn_cp_rank=0, tp_lcm_size=2)
    config.should_split_heads, config.is_rank_replicated = layout == "page_head", mla
    pages = Pages("kv", host_pool(layout, mla, seed=1), config)
    keys, indices = pages.keys("", "abc"), slots([5, 0, 128])
    assert pages._blocks(keys, indices)
    assert pages.save(kept, keys, indices) == [True] * 3
    expected = [b"".join(ctypes.string_at(*p) for p in value) for value in pages._pieces(indices)]
    assert kept.get_batch(keys) == expected


def test_a_pool_whose_pages_have_no_addresses_is_refused(tmp_path):
    def script(server):
        states = server.pools.get_pool("mamba")
        states.slot_state_device_tensors = (torch.zeros(1),)
        server.controller.storage_backend.register_mem_host_pool_v2(states, "mamba")

    with pytest.raises(npukit.UnsupportedError, match=r"mamba pool: .*side states"):
        serve(tmp_path, script, "mamba")


def test_a_lost_page_or_pool_is_a_miss(kept, pool, tmp_path):
    def evict():
        with engine_space(kept) as space:
            space.clear()

    def script(server):
        results = [server.save(4), server.load(4, before_read=evict), server.save(4)]
        npukit.destroy_pool(pool, force=True)
        return [*results, server.load(4), server.save(4)]

    assert serve(tmp_path, script, "mamba") == [4, 0, 4, 0, 0]


@pytest.mark.parametrize("options", [{}, {"namespace": "team-a"}])
def test_clear_takes_only_the_models_own_pages(kept, tmp_path, options):
    def script(server):
        server.save(4)
        return server.controller.clear_storage_backend(), load_then_save(server), server.load(4)

    serve(tmp_path, load_then_save, weights=2, options=options)
    assert serve(tmp_path, script, options=options) == (True, 0, 4)
    assert serve(tmp_path, load_then_save, weights=2, options=options) == 4
    assert ("team-a" in [space.name for space in kept.namespaces()]) == bool(options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"sise": "1G"}, "no setting 'sise'"), ({"pool": 3}, "must be text"), ({"lend": "x"}, "'x'")],
)
def test_a_bad_setting_stops_the_start_with_its_cause(tmp_path, options, cause):
    with pytest.raises(Exception, match=cause):
        serve(tmp_path, load_then_save, options=options)
