set(targets directory disk host profile records snapshot trace values wire)
set(directory_needs npukit_store_directory npukit_store_transport)
set(disk_needs npukit_store_disk)
set(host_needs npukit_bind)
set(profile_needs npukit_profile_analysis)
set(records_needs npukit_bind npukit_device npukit_hold)
set(snapshot_needs npukit_snapshot)
set(trace_needs npukit_store_trace)
set(values_needs npukit_hold npukit_snapshot)
set(wire_needs npukit_store_http npukit_store_transport)

if(NPUKIT_FUZZ)
  # The rest of npukit_store_http would bring the whole store with it.
  set(http ${PROJECT_SOURCE_DIR}/src/store/agent/http)
  npukit_library(http_protocol
    SOURCES ${http}/connection.cpp ${http}/message.cpp ${http}/protocol.cpp
    PUBLIC npukit_store_transport
    PRIVATE httplib::httplib)
  set(wire_needs npukit_http_protocol)

  add_library(fuzz_harness OBJECT harness.cpp)
  target_link_libraries(fuzz_harness PUBLIC npukit_base)
  foreach(name ${targets})
    add_executable(fuzz_${name} ${name}.cpp entry.cpp)
    target_compile_definitions(fuzz_${name} PRIVATE NPUKIT_FUZZ_TARGET=fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_harness ${${name}_needs})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

# The seeds, and every input that once found a fault, are tests under any compiler.
if(NPUKIT_TESTS)
  add_executable(fuzz_replay harness.cpp replay.cpp)
  set_target_properties(fuzz_replay PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(fuzz_replay PRIVATE -O0)
  foreach(name ${targets})
    target_sources(fuzz_replay PRIVATE ${name}.cpp)
    target_link_libraries(fuzz_replay PRIVATE ${${name}_needs})
    file(GLOB inputs CONFIGURE_DEPENDS seeds/${name}/* faults/${name}/*)
    add_test(NAME fuzz.${name} COMMAND fuzz_replay ${name} ${inputs})
    set_tests_properties(fuzz.${name} PROPERTIES TIMEOUT 30)  # Some faults were hangs.
  endforeach()
endif()
