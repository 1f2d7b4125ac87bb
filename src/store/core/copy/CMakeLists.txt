npukit_library(store_copy
  SOURCES buffer.cpp copy_threads.cpp device_batch.cpp device_copier.cpp host_copier.cpp kernel.cpp
          plan.cpp staging.cpp
  PUBLIC npukit_store_core npukit_device
  PRIVATE npukit_topology)
