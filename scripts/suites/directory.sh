# The directory's client through Sentinel failovers, and all its quick tests too.
# NPUKIT_TEST_DIRECTORY_SERVER names another server, such as valkey-server.
test_directory() {
  build release directory_test
  NPUKIT_SLOW_TESTS=1 build/release/tests/directory/directory_test --gtest_brief=1 "$@"
}
