target_sources(npukit_command PRIVATE commands.cpp display.cpp list.cpp release.cpp take.cpp)
target_link_libraries(npukit_command PRIVATE npukit_device npukit_hold)
