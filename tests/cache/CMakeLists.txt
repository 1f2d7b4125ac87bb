npukit_test(cache
  SOURCES change_stream_test.cpp clock_test.cpp tier_test.cpp ../store/fixture.cpp
  LIBRARIES npukit_directory_test_server npukit_memcache npukit_store_pool npukit_topology)
