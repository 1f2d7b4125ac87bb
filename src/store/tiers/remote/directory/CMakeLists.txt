find_path(HIREDIS_INCLUDE_DIR hiredis/read.h REQUIRED)
find_library(HIREDIS_LIBRARY hiredis REQUIRED)

npukit_library(store_directory
  SOURCES address.cpp client.cpp commands.cpp connection.cpp group_table.cpp
          master_resolver.cpp member_list.cpp membership.cpp publish_queue.cpp publisher.cpp
          log_follower.cpp registrar.cpp removal_log.cpp shard_links.cpp shard_watcher.cpp
          shared_settings.cpp sweeper.cpp diagnosis.cpp
  PUBLIC npukit_store_net npukit_store_core npukit_store_transport
  PRIVATE ${HIREDIS_LIBRARY})
target_include_directories(npukit_store_directory SYSTEM PRIVATE ${HIREDIS_INCLUDE_DIR})
