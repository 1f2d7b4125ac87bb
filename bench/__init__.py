"""Measures the store against its targets and its peers. Start it with `./run bench`."""
