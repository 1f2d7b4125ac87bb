npukit_library(store_disk
  SOURCES backlog.cpp buffers.cpp catalog.cpp catalog_queues.cpp disk_tier.cpp folder.cpp format.cpp inspector.cpp
          reader.cpp restorer.cpp segments.cpp segments_append.cpp stager.cpp writer.cpp
  PUBLIC npukit_store_tier)
