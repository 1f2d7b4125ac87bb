npukit_library(store_disk
  SOURCES backlog.cpp buffers.cpp catalog.cpp disk_tier.cpp folder.cpp format.cpp reader.cpp
          restorer.cpp segments.cpp stager.cpp writer.cpp
  PUBLIC npukit_store_tier)
