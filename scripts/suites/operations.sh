# `./run test operations`: the HTTP server, the Helm chart and the monitoring, before others' tools.

test_operations() {
  local tools=$PWD/build/operations version
  command -v micromamba >/dev/null || { say "This suite needs micromamba."; return 1; }
  mkdir -p "$tools"
  if [[ ! -x $tools/usr/bin/promtool ]]; then
    # Unpacked, because installing the package would start a server.
    (cd "$tools" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
  fi
  for version in 3 4; do
    [[ -x $tools/helm$version/bin/helm ]] || micromamba create --yes --quiet --override-channels \
      -c conda-forge --prefix "$tools/helm$version" "kubernetes-helm=$version"
  done
  [[ -x $tools/valkey/bin/valkey-server ]] || micromamba create --yes --quiet --override-channels \
    -c conda-forge --prefix "$tools/valkey" valkey-server=9
  [[ -d $tools/memcache ]] || .venv/bin/pip install --quiet --no-deps --only-binary :all: \
    --target "$tools/memcache" memcache-hybrid==1.3.0 memfabric-hybrid==1.3.0
  [[ -d $tools/schemas ]] || .venv/bin/pip install --quiet --target "$tools/schemas" \
    kubernetes-validate==1.37.0 cloudcoil-models-prometheus-operator==0.80.1.0 \
    'grafana-foundation-sdk==1769699998!10.1.0'
  # cloudcoil has a pytest plugin for starting clusters, which must not be loaded.
  PATH=$tools/usr/bin:$PATH PYTHONPATH=$tools/schemas:$PWD/tests/python PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
    .venv/bin/python -m pytest -q -p pytest_timeout \
    tests/heavy/test_{operations,chart,chart_commands,monitoring}.py "$@"
}
