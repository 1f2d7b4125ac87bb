npukit_library(topology
  SOURCES memory.cpp numa.cpp
  PUBLIC npukit_base
  PRIVATE ${NUMA_LIBRARY})
