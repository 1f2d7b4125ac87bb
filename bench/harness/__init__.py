"""What the benchmarks share: processes, pools, buffers, keys and the report."""
