target_sources(npukit_command PRIVATE
  accelerator.cpp commands.cpp host.cpp isolation.cpp report.cpp selftest.cpp selftest_profile.cpp
  agents.cpp sharing.cpp)
target_link_libraries(npukit_command PRIVATE npukit_device npukit_hold npukit_profile npukit_topology)
