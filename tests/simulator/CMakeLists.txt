# Simulated vendor libraries, laid out as their installations are. They are never installed.

add_library(simulator_core OBJECT control.cpp machine.cpp script.cpp)

# simulated_library(TARGET FILE_NAME FOLDER sources...)
function(simulated_library target name folder)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder}
    SKIP_BUILD_RPATH ON)
  target_link_libraries(${target} PRIVATE Threads::Threads)
endfunction()

simulated_library(ascend_simulator ascendcl cann/lib64 ascend.cpp $<TARGET_OBJECTS:simulator_core>)
simulated_library(cuda_simulator cuda cuda cuda.cpp $<TARGET_OBJECTS:simulator_core>)
set_target_properties(cuda_simulator PROPERTIES SOVERSION 1)
simulated_library(hal_simulator ascend_hal driver/lib64/driver hal.cpp)
simulated_library(dcmi_simulator dcmi driver/lib64 dcmi.cpp)
target_link_libraries(dcmi_simulator PRIVATE hal_simulator)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/driver/version.info "Version=simulated\n")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/cann/runtime/version.info "version_dir=simulated\n")

# For programs that include simulator/client.h.
add_library(simulator_client INTERFACE)
target_include_directories(simulator_client INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(simulator_client INTERFACE
  NPUKIT_SIMULATOR_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(simulator_client INTERFACE ${CMAKE_DL_LIBS})
add_dependencies(simulator_client ascend_simulator cuda_simulator dcmi_simulator)

# A libascendcl.so with a dependency in its own folder, which has one in the driver's.
simulated_library(layered_dependency c_sec layered/lib64 hal.cpp)
simulated_library(layered_simulator ascendcl layered/lib64 hal.cpp)
target_link_libraries(layered_dependency PRIVATE -Wl,--no-as-needed hal_simulator)
target_link_libraries(layered_simulator PRIVATE -Wl,--no-as-needed layered_dependency)
add_dependencies(simulator_client layered_simulator)

# The Python tests build only this target, and use all of the simulators.
add_dependencies(ascend_simulator cuda_simulator dcmi_simulator)
