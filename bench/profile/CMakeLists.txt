add_executable(span_bench span_bench.cpp)
target_link_libraries(span_bench PRIVATE npukit_store)
