npukit_library(store_core SOURCES group.cpp locations.cpp namespace.cpp pages.cpp PUBLIC npukit_base PRIVATE npukit_topology)
target_include_directories(npukit_store_core SYSTEM PUBLIC $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)

add_subdirectory(copy)
add_subdirectory(net)
add_subdirectory(transport)
