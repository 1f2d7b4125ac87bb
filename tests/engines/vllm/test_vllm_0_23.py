"""The shims for vLLM 0.23, on that release's own classes. The other tests cover the current one."""

from types import SimpleNamespace

import npukit
import pytest
import torch
import vllm

if not vllm.__version__.startswith("0.23."):
    pytest.skip("the suite vllm_ascend runs these on vLLM 0.23", allow_module_level=True)

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm import compat
from npukit.connectors.vllm.groups import Group, stored_groups
from small_engine import prompt
from subscriber import Subscriber
from support.processes import wait_for
from vllm.config import CacheConfig, KVEventsConfig
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.request import Request

SHAPE = {"block_size": 16, "num_kv_heads": 2, "head_size": 8, "dtype": torch.float16}
FULL = kv.FullAttentionSpec(**SHAPE)


def cache_of(spec):
    return kv.KVCacheConfig(4, [], [kv.KVCacheGroupSpec(["a", "b"], spec)])


def test_each_layer_has_a_spec():
    assert compat.layer_specs(cache_of(FULL)) == [FULL, FULL]
    wider = kv.FullAttentionSpec(**SHAPE | {"head_size": 16})
    mixed = kv.UniformTypeKVCacheSpecs(block_size=16, kv_cache_specs={"a": FULL, "b": wider})
    assert compat.layer_specs(cache_of(mixed)) == [FULL, wider]


def test_only_full_attention_is_stored():
    assert stored_groups(cache_of(FULL)) == [Group(0, 16)]
    with pytest.raises(Bypass, match=r"needs vLLM 0\.35"):
        stored_groups(cache_of(kv.SlidingWindowSpec(**SHAPE, sliding_window=32)))


@pytest.mark.parametrize("logprobs", [None, 1])
def test_a_request_for_prompt_logprobs_skips_the_cache(logprobs):
    request = Request("r", [1, 2], vllm.SamplingParams(prompt_logprobs=logprobs), None)
    assert compat.skips_prefix_cache(request) == bool(logprobs)


def test_the_settings_that_decide_keys_are_read():
    config = SimpleNamespace(cache_config=CacheConfig(calculate_kv_scales=True))
    assert compat.calculates_kv_scales(config)
    assert [compat.lookahead_tokens(config, has_draft) for has_draft in (False, True)] == [0, 1]


def store_and_clear(engine):
    router = Subscriber("inproc://events")
    for seed in range(1, 20):  # A new subscriber misses the first events.
        engine.answer(prompt(seed))
        if router.blocks("GPU"):
            break
    engine.answer(prompt(99) | {"cache_salt": "salt"})
    wait_for(lambda: router.blocks("GPU").items() <= router.blocks().items())
    with npukit.Store() as store:
        store.clear()
    router.wait_for(0)
    return [block["extra_keys"] for block in router.blocks("GPU").values()]


@pytest.mark.timeout(900)
def test_events_describe_stored_blocks_as_vllm_describes_its_own(run):
    events = KVEventsConfig(enable_kv_cache_events=True, endpoint="inproc://events")
    assert ("salt",) in run(store_and_clear, kv_events_config=events)
