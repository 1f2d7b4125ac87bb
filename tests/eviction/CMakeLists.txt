# The model runs millions of calls, so unlike the assertions it is optimised.
add_library(eviction_model STATIC model_pool.cpp workload.cpp)
target_include_directories(eviction_model PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(eviction_model SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(eviction_model PUBLIC npukit_store_eviction npukit_store_trace)

npukit_test(eviction
  SOURCES hit_rate_test.cpp policy_test.cpp recovery_test.cpp
  LIBRARIES eviction_model)
