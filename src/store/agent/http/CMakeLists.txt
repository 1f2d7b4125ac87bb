# Debian builds cpp-httplib as a library that only pkg-config knows. Elsewhere it is a header.
find_package(httplib CONFIG QUIET)
if(NOT TARGET httplib::httplib)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::HTTPLIB)
endif()

npukit_library(store_http
  SOURCES connection.cpp guard.cpp message.cpp metrics.cpp namespaces.cpp protocol.cpp routes.cpp
          server.cpp
  PUBLIC npukit_store nlohmann_json::nlohmann_json prometheus-cpp::core
  PRIVATE npukit_store_transport httplib::httplib)
# Nothing here is on a path that matters for speed, and these libraries are slow to compile.
target_compile_options(npukit_store_http PRIVATE $<$<CONFIG:Release>:-O1>)
