npukit_test(replay
  SOURCES replay_test.cpp trace_test.cpp
  LIBRARIES npukit_store npukit_store_replay nlohmann_json::nlohmann_json)
