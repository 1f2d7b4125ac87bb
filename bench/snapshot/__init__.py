"""Generated allocator snapshots, for the benchmark and the tests."""
