set(libraries npukit_store npukit_store_copy npukit_store_pool npukit_topology)

npukit_test(store LIBRARIES ${libraries} simulator_client SOURCES
  fixture.cpp api_test.cpp confined_test.cpp copy_test.cpp crash_test.cpp extent_test.cpp kernel_test.cpp lifetime_test.cpp model_test.cpp
  parts_test.cpp random_kill_test.cpp refusal_test.cpp space_test.cpp stop_test.cpp agent_test.cpp
  namespace_test.cpp paged_test.cpp pin_test.cpp resize_test.cpp
  listing_test.cpp peer_checker_test.cpp)
target_compile_definitions(store_test PRIVATE NPUKIT_STORE_SOURCE="${PROJECT_SOURCE_DIR}/src/store")

# On its own, so that the TSan build has little to compile.
npukit_test(store_threads LIBRARIES ${libraries} SOURCES fixture.cpp threads_test.cpp)

set_source_files_properties(fixture.cpp PROPERTIES COMPILE_OPTIONS -O1)
