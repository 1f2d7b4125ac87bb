# `./run test beside`: npukit-memcache and MemCache's released wheel in one environment.

test_beside() {
  local wheels=build/beside
  .venv/bin/pip download --quiet --no-deps --only-binary :all: --dest $wheels \
    memcache-hybrid==1.3.0 memfabric-hybrid==1.3.0
  rm -f $wheels/npukit_memcache-*.whl
  .venv/bin/pip wheel --quiet --no-deps --wheel-dir $wheels ./compat
  .venv/bin/python -m pytest -q tests/heavy/test_beside.py "$@"
}
