"""The parts of a running MetaService."""
