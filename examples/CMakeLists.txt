# This folder is also a project of its own, which uses an installed npukit.
cmake_minimum_required(VERSION 3.22)
project(npukit_examples LANGUAGES CXX)

if(NOT TARGET npukit::store)
  find_package(npukit 0.1 REQUIRED)
endif()

add_executable(prefix_cache_example prefix_cache.cpp)
target_link_libraries(prefix_cache_example PRIVATE npukit::store)
add_test(NAME example.prefix_cache COMMAND prefix_cache_example)

add_executable(paged_cache_example paged_cache.cpp)
target_link_libraries(paged_cache_example PRIVATE npukit::store)
add_test(NAME example.paged_cache COMMAND paged_cache_example)
