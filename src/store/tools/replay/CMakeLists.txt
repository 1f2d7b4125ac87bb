# Traces and the baselines need no pool, so the eviction tests use them too.
npukit_library(store_trace
  SOURCES clairvoyant.cpp line_reader.cpp lru.cpp trace.cpp
  PUBLIC npukit_base
  PRIVATE nlohmann_json::nlohmann_json)

npukit_library(store_replay
  SOURCES block_contents.cpp replay.cpp
  PUBLIC npukit_store_trace
  PRIVATE npukit_store)
