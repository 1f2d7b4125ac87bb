target_sources(npukit_command PRIVATE
  apply.cpp capture.cpp check.cpp commands.cpp json.cpp plan.cpp run.cpp text.cpp topology.cpp
  undo.cpp)
target_link_libraries(npukit_command PRIVATE npukit_bind)
