"""Inputs and programs for the benchmarks of `npukit profile`."""
