target_sources(npukit_command PRIVATE
  check.cpp commands.cpp diff.cpp display.cpp export.cpp files.cpp leaks.cpp oom.cpp report.cpp
  split.cpp steps.cpp summary.cpp top.cpp)
target_link_libraries(npukit_command PRIVATE npukit_snapshot)
