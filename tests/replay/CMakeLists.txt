npukit_test(replay
  SOURCES plain_request_test.cpp replay_test.cpp trace_test.cpp
  LIBRARIES npukit_store npukit_store_replay nlohmann_json::nlohmann_json)
