# The benchmark uses it too.
npukit_library(directory_test_server SOURCES server.cpp PUBLIC npukit_store_directory)
target_include_directories(npukit_directory_test_server PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(npukit_directory_test_server PRIVATE -O0)
target_compile_definitions(npukit_directory_test_server
  PRIVATE ACL_SOURCE="${PROJECT_SOURCE_DIR}/python/npukit/directory.py")

npukit_test(directory
  SOURCES cluster_test.cpp fault_test.cpp group_test.cpp log_test.cpp parts_test.cpp shard_test.cpp
  LIBRARIES npukit_directory_test_server ${CMAKE_DL_LIBS})
