add_executable(npukit_command
  command.cpp main.cpp messages.cpp output.cpp streams.cpp terminal.cpp
  program/completion.cpp program/help.cpp program/hints.cpp program/parser.cpp
  store/activity.cpp store/bench.cpp store/check.cpp store/cluster_report.cpp store/commands.cpp
  store/create.cpp store/destroy.cpp store/get.cpp store/hosts.cpp store/keys.cpp
  store/list.cpp store/put.cpp store/remove.cpp store/replay.cpp store/screen.cpp
  store/drain.cpp store/stats.cpp store/tensor_bench.cpp store/tiers.cpp store/top.cpp
  store/namespace.cpp store/namespace_report.cpp store/resize.cpp store/retain.cpp store/why.cpp)
target_link_libraries(npukit_command PRIVATE
  npukit_store npukit_store_http npukit_store_replay CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing flags and printing are not worth optimising, and these libraries are slow to compile.
target_compile_options(npukit_command PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(npukit_command PROPERTIES
  OUTPUT_NAME npukit RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(serve)
add_subdirectory(snapshot)
add_subdirectory(bind)
add_subdirectory(hold)
add_subdirectory(profile)
add_subdirectory(doctor)

# In a unity build, each folder's commands are compiled together.
set_target_properties(npukit_command PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources npukit_command SOURCES)
foreach(source IN LISTS sources)
  if(source MATCHES "([a-z]+)/[a-z_]+\\.cpp$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()
# These two include CLI11 as well.
set_source_files_properties(command.cpp main.cpp PROPERTIES UNITY_GROUP program)

if(SKBUILD)
  install(TARGETS npukit_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
