npukit_library(store_copy
  SOURCES copy_team.cpp host_copier.cpp kernel.cpp
  PUBLIC npukit_base
  PRIVATE npukit_topology)
