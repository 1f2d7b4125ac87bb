add_subdirectory(simulator)
