add_subdirectory(copy)
add_subdirectory(eviction)
add_subdirectory(pool)
add_subdirectory(tier)
add_subdirectory(transport)
add_subdirectory(directory)
add_subdirectory(disk)

npukit_library(store
  SOURCES benchmark.cpp maintenance.cpp plan.cpp pools.cpp reading.cpp session.cpp store.cpp writing.cpp
  PUBLIC npukit_base
  PRIVATE npukit_device npukit_store_copy npukit_store_pool npukit_topology)

add_subdirectory(replay)
