npukit_library(store_pool
  SOURCES arenas.cpp attachment.cpp entry_table.cpp extent_table.cpp index.cpp key_table.cpp
          lending.cpp pages.cpp pins.cpp pool_file.cpp recovery.cpp room.cpp segment.cpp
          writer.cpp writer_lock.cpp
  PUBLIC npukit_base npukit_store_eviction
  PRIVATE npukit_topology)
target_include_directories(npukit_store_pool SYSTEM PUBLIC $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
