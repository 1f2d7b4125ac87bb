npukit_library(store_copy
  SOURCES copy_team.cpp device_batch.cpp device_copier.cpp host_copier.cpp kernel.cpp staging.cpp
  PUBLIC npukit_base npukit_device
  PRIVATE npukit_topology)
