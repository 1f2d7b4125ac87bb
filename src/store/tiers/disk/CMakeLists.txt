add_subdirectory(backend)
target_sources(npukit_store PRIVATE disk_tier.cpp tombstones.cpp)
target_link_libraries(npukit_store PRIVATE npukit_store_disk)
