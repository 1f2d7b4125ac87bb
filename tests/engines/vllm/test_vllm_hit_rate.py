"""A whole engine's own figures, and its requests' parameters."""

import npukit
import pytest
from small_engine import SmallEngine, greedy, prompt, write_checkpoint
from support.namespaces import engine_space
from support.processes import wait_for

pytestmark = pytest.mark.timeout(600)


def test_a_whole_engine_agrees_on_the_hit_rate_and_retains(tmp_path, documented_flag, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    write_checkpoint(tmp_path / "small", seed=0)
    flag = documented_flag | {"kv_connector_extra_config": {"size": "32M"}}
    engine = SmallEngine(
        tmp_path / "small", flag, disable_log_stats=False, num_gpu_blocks_override=34
    )
    connector = engine.llm_engine.engine_core.engine_core.scheduler.connector
    look_up, asked = connector.get_num_new_matched_tokens, []

    def counting(request, computed):
        asked.append((request.request_id, computed))
        return look_up(request, computed)

    connector.get_num_new_matched_tokens = counting
    # The engine's own cache holds few of these, so requests wait, and are looked up again.
    for seeds in (range(1, 9), [8, 8, *range(1, 14)], [13, 1, 2, 20]):
        engine.generate([prompt(seed) for seed in seeds], greedy(40), use_tqdm=False)
    assert len({request for request, _ in asked}) < len(asked) and any(n for _, n in asked)

    figures = {metric.name: getattr(metric, "value", None) for metric in engine.get_metrics()}
    queries, hits = (figures[f"vllm:external_prefix_cache_{n}"] for n in ("queries", "hits"))
    with npukit.Store(create=False) as store, engine_space(store) as space:
        counts = space.namespace_stats()
        assert (counts.asked_tokens, counts.served_tokens) == (queries, hits)
        assert 0.1 < hits / queries < 0.9

        def ask(seconds):
            sampling = greedy()
            sampling.extra_args = {"kv_transfer_params": {"retain_seconds": seconds}}
            return engine.generate(prompt(30), sampling, use_tqdm=False)[0].kv_transfer_params

        assert "not 'soon'" in ask("soon")["retain_error"]
        assert ask(600) is None
        block_bytes = 2 * counts.used_bytes // counts.objects  # A value is one of two heads.
        wait_for(lambda: space.namespace_stats().retained_bytes == 6 * block_bytes)
    engine.llm_engine.engine_core.shutdown()
