# Clusters and disks under the faults that are too slow for `./run test`. Network namespaces need root.
test_cluster() {
  build release directory_test ascend_simulator
  NPUKIT_SLOW_TESTS=1 build/release/tests/directory/directory_test --gtest_brief=1 \
    --gtest_filter='*SlowFailover*:SlowShards.ChangesMadeWhileASlotMovesArrive'
  .venv/bin/python -m pytest -q tests/cluster "$@"
}

# A sharded directory that is frozen, resharded and failed over.
test_shards() {
  build release directory_test removal_test
  NPUKIT_SLOW_TESTS=1 build/release/tests/directory/directory_test --gtest_brief=1 --gtest_filter='SlowShards.*'
  NPUKIT_MODEL_SEEDS=8 build/release/tests/cluster/removal_test --gtest_brief=1 --gtest_filter='Shards/*'
  NPUKIT_SLOW_TESTS=1 .venv/bin/python -m pytest -q tests/cluster/test_directory_tls.py
}

# Every test of the directory and of clusters, with conda-forge's Valkey as the directory.
test_valkey() {
  local prefix=$PWD/build/valkey
  if [[ ! -x $prefix/bin/valkey-server ]]; then
    command -v micromamba >/dev/null || { say "This suite needs micromamba."; return 1; }
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge valkey-server
  fi
  mkdir -p "$prefix/alone"
  ln -sf ../bin/valkey-server "$prefix/alone/"
  export PATH=$prefix/alone:$PATH NPUKIT_TEST_DIRECTORY_SERVER=valkey-server
  test_cluster tests/python/test_{cluster*,directory}.py "$@"
  build/release/tests/directory/directory_test --gtest_brief=1
  test_shards
}

# An agent with clients, a disk and a peer in one process, under ThreadSanitizer.
test_cluster_tsan() {
  build tsan cluster_test
  TSAN_OPTIONS="halt_on_error=1 suppressions=tests/cluster/tsan_suppressions.txt" \
    setarch "$(uname -m)" --addr-no-randomize build/tsan/tests/cluster/cluster_test "$@"
}
