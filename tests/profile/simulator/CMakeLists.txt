set(CMAKE_UNITY_BUILD OFF)  # Each library's files have a mutex of their own.

# CANN's profiler, added to the simulated installation. journal.h lists the controls.

set(root ../../simulator/cann)
simulated_library(profapi_simulator profapi ${root}/lib64 journal.cpp profapi.cpp)
simulated_library(msprofiler_simulator msprofiler ${root}/lib64 msprofiler.cpp)
simulated_library(mstx_simulator ms_tools_ext ${root}/tools/mstx/lib64 journal.cpp mstx.cpp)
target_link_libraries(msprofiler_simulator PRIVATE profapi_simulator ${CMAKE_DL_LIBS})
foreach(target profapi_simulator msprofiler_simulator mstx_simulator)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_compile_options(${target} PRIVATE -O0)
  add_dependencies(ascend_simulator ${target})
endforeach()

configure_file(msprof.py ${root}/tools/profiler/bin/msprof COPYONLY)
configure_file(msprof.py ${root}/tools/profiler/profiler_tool/analysis/msprof/msprof.py COPYONLY)
