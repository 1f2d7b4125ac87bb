add_subdirectory(copy)
add_subdirectory(eviction)
add_subdirectory(replay)
