"""What a worker must do differently for the stable release, 0.23, and for the newest."""

from contextlib import contextmanager

import vllm

IS_STABLE = vllm.__version__.startswith("0.23.")

if IS_STABLE:
    from vllm.v1.kv_cache_interface import FullAttentionSpec as AttentionSpec
    from vllm_ascend.memcache_comm_fence import record_attention_compute_start

    @contextmanager
    def attention_transfer_window():
        record_attention_compute_start()
        yield

else:
    from vllm.v1.kv_cache_interface import AttentionSpec
    from vllm_ascend.distributed.kv_transfer.kv_pool.ascend_store.attention_fence import (
        attention_transfer_window,
    )

__all__ = ["IS_STABLE", "AttentionSpec", "attention_transfer_window"]
