# `./run test operations`: the HTTP server and the deployment examples, before others' tools.

test_operations() {
  local tools=build/operations
  mkdir -p $tools
  if [[ ! -x $tools/usr/bin/promtool ]]; then
    # Unpacked, because installing the package would start a server.
    (cd $tools && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
  fi
  [[ -d $tools/memcache ]] || .venv/bin/pip install --quiet --no-deps --only-binary :all: \
    --target $tools/memcache memcache-hybrid==1.3.0 memfabric-hybrid==1.3.0
  [[ -d $tools/python ]] || .venv/bin/pip install --quiet --target $tools/python \
    kubernetes-validate==1.37.0
  PATH=$PWD/$tools/usr/bin:$PATH PYTHONPATH=$PWD/$tools/python:$PWD/tests/python \
    .venv/bin/python -m pytest -q tests/heavy/test_operations.py "$@"
}
