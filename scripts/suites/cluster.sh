# Clusters and disks under faults, with real processes. Network namespaces need root.
test_cluster() {
  build release directory_test acl_simulator
  NPUKIT_SLOW_TESTS=1 build/release/tests/directory/directory_test --gtest_brief=1
  .venv/bin/python -m pytest -q tests/python/test_{cluster*,directory}.py tests/cluster "$@"
}

# The same, with conda-forge's Valkey as the directory.
test_valkey() {
  local prefix=$PWD/build/valkey
  if [[ ! -x $prefix/bin/valkey-server ]]; then
    command -v micromamba >/dev/null || { say "This suite needs micromamba."; return 1; }
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge valkey-server
  fi
  mkdir -p "$prefix/alone"
  ln -sf ../bin/valkey-server "$prefix/alone/"
  PATH=$prefix/alone:$PATH NPUKIT_TEST_DIRECTORY_SERVER=valkey-server test_cluster "$@"
}

# An agent with clients, a disk and a peer in one process, under ThreadSanitizer.
test_cluster_tsan() {
  build tsan cluster_test
  TSAN_OPTIONS=halt_on_error=1 setarch "$(uname -m)" --addr-no-randomize \
    build/tsan/tests/cluster/cluster_test "$@"
}
