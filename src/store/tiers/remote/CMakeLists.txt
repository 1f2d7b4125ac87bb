add_subdirectory(directory)
target_sources(npukit_store PRIVATE cluster.cpp placing.cpp remote_tier.cpp)
target_link_libraries(npukit_store PRIVATE npukit_store_directory)
