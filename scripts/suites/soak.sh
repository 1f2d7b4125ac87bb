# Three hosts with disks, under eviction and random kills, for NPUKIT_SOAK_SECONDS (1200).
# NPUKIT_SOAK_SEED chooses the calls and the victims.
test_soak() {
  .venv/bin/python -m pytest -q tests/soak "$@"
}
