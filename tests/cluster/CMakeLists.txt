# Only `./run test cluster_tsan` builds it.
add_executable(cluster_test EXCLUDE_FROM_ALL threads_test.cpp)
target_link_libraries(cluster_test PRIVATE npukit_store npukit_directory_test_server GTest::gtest_main)
target_compile_options(cluster_test PRIVATE -O0)

npukit_test(removal
  SOURCES copying_test.cpp failover_test.cpp removal_test.cpp simulated_cluster.cpp
          simulated_database.cpp simulated_directory.cpp
  LIBRARIES npukit_store npukit_directory_test_server)
