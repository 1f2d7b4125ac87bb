"""Connectors for inference engines. Each imports its engine; this package itself imports none."""
