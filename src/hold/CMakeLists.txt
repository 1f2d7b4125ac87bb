npukit_library(hold
  SOURCES filler.cpp hold.cpp options.cpp picker.cpp registry.cpp visible_devices.cpp
  PUBLIC npukit_base
  PRIVATE npukit_device npukit_topology nlohmann_json::nlohmann_json)
