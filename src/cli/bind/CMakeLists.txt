target_sources(npukit_command PRIVATE commands.cpp)
