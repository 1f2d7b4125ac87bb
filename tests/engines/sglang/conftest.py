import os

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    NO_PROXY="127.0.0.1",
    OMP_NUM_THREADS="1",  # The tests fork.
    SGLANG_NPU_MEMCACHE_ENABLE_WARMUP="1",
)
