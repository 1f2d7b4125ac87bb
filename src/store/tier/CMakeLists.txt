add_library(npukit_store_tier INTERFACE)
target_link_libraries(npukit_store_tier INTERFACE npukit_base)
target_include_directories(npukit_store_tier SYSTEM INTERFACE $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
