"""The benchmarks. Each module has a `run(options)` that yields rows of the report."""
