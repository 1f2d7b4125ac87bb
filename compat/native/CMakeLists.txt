# MemCache's interface on top of the store. The Python half is the package beside this folder, and
# python/bindings builds bindings/ into the store's module.

npukit_library(memcache
  SOURCES gva/allocating.cpp gva/borrowing.cpp gva/describing.cpp gva/gva_space.cpp gva/joining.cpp
          gva/known_values.cpp gva/leasing.cpp
  PUBLIC npukit_store)
target_include_directories(npukit_memcache PUBLIC ${PROJECT_SOURCE_DIR}/compat)

npukit_library(memcache_http
  SOURCES http/capacity.cpp http/reports.cpp http/routes.cpp http/side_table.cpp
  PUBLIC npukit_memcache npukit_store_http)
# Nothing here is on a path that matters for speed, and its libraries are slow to compile.
target_compile_options(npukit_memcache_http PRIVATE $<$<CONFIG:Release>:-O1>)
