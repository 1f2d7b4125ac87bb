npukit_library(topology
  SOURCES capture.cpp cgroup.cpp cpus.cpp dcmi.cpp dcmi_library.cpp devices.cpp files.cpp host.cpp
          interrupts.cpp memory.cpp npu_smi.cpp npu_smi_tables.cpp numa.cpp visible_devices.cpp
  PUBLIC npukit_base
  PRIVATE ${CMAKE_DL_LIBS})
