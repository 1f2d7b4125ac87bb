npukit_library(store_disk
  SOURCES backlog.cpp buffers.cpp catalog.cpp catalog_queues.cpp catalog_removals.cpp
          disk_backend.cpp folder.cpp key_lister.cpp
          format.cpp inspector.cpp migration.cpp reader.cpp restorer.cpp segment_writer.cpp segments.cpp
          segments_append.cpp stager.cpp
  PUBLIC npukit_store_core
  PRIVATE npukit_topology)
