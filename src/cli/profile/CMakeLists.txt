target_sources(npukit_command PRIVATE
  commands.cpp diff.cpp export.cpp record.cpp summary.cpp trace.cpp)
target_link_libraries(npukit_command PRIVATE npukit_profile npukit_profile_analysis)
