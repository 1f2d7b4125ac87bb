add_subdirectory(eviction)

npukit_library(store_pool
  SOURCES checking.cpp index/census.cpp
          index/entry_table.cpp index/extent_table.cpp index/index.cpp index/key_table.cpp
          index/moves.cpp index/pins.cpp memory/arenas.cpp memory/attachment.cpp
          memory/pool_file.cpp memory/segment.cpp
          agent_config.cpp agent_link.cpp evictor.cpp index_writer.cpp lending.cpp maintenance.cpp
          metrics.cpp pool.cpp reading.cpp recovery.cpp reserving.cpp writer_lock.cpp writing.cpp
          lifetimes.cpp memory/migration.cpp misses.cpp namespaces.cpp removing.cpp settings.cpp
          resizing.cpp shrinking.cpp
          listing.cpp
  PUBLIC npukit_store_copy npukit_store_eviction npukit_store_transport
  PRIVATE npukit_topology)
target_link_libraries(npukit_store PRIVATE npukit_store_pool)
