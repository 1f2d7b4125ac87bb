find_path(HIREDIS_INCLUDE_DIR hiredis/read.h REQUIRED)
find_library(HIREDIS_LIBRARY hiredis REQUIRED)

npukit_library(store_directory
  SOURCES address.cpp commands.cpp connection.cpp finder.cpp janitor.cpp ledger.cpp locator.cpp
          membership.cpp publisher.cpp registrar.cpp roster.cpp
  PUBLIC npukit_store_net npukit_store_tier
  PRIVATE ${HIREDIS_LIBRARY})
target_include_directories(npukit_store_directory SYSTEM PRIVATE ${HIREDIS_INCLUDE_DIR})
