"""Whole `vllm serve` engines on the tests' CPU platform, and the load that they are given."""
