add_executable(device_bench device_bench.cpp)
target_link_libraries(device_bench PRIVATE
  npukit_store_copy simulator_client nlohmann_json::nlohmann_json)
