find_package(GTest REQUIRED)
include(GoogleTest)

# npukit_test(NAME SOURCES ... [LIBRARIES ...]) declares the GoogleTest program NAME_test.
function(npukit_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Assertions are slow to optimise, and the code under test is in the libraries.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(base)
add_subdirectory(topology)
add_subdirectory(simulator)
add_subdirectory(device)
add_subdirectory(eviction)
add_subdirectory(replay)
add_subdirectory(store)
add_subdirectory(transport)
add_subdirectory(directory)
add_subdirectory(disk)
add_subdirectory(snapshot)
add_subdirectory(bind)
add_subdirectory(hold)
add_subdirectory(profile)
