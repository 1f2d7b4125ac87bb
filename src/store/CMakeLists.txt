add_subdirectory(copy)
add_subdirectory(eviction)
add_subdirectory(pool)
add_subdirectory(tier)
add_subdirectory(net)
add_subdirectory(transport)
add_subdirectory(directory)
add_subdirectory(disk)

npukit_library(store
  SOURCES benchmark.cpp client.cpp draft_state.cpp drafts.cpp getting.cpp leases.cpp maintenance.cpp
          meter.cpp plan.cpp pools.cpp reading.cpp reserving.cpp session.cpp store.cpp
          waiting_parts.cpp writing.cpp
          agent/agent.cpp agent/catalogue.cpp agent/feed.cpp agent/late_removals.cpp
          agent/membership.cpp agent/pool_holder.cpp agent/post.cpp agent/settings.cpp
          cluster/buffer.cpp cluster/fetching.cpp cluster/links.cpp cluster/locating.cpp
          cluster/notice.cpp cluster/orders.cpp cluster/placing.cpp cluster/status.cpp
          cluster/removals.cpp cluster/transfers.cpp
          gva/allocating.cpp gva/borrowing.cpp gva/describing.cpp gva/gva_space.cpp
          gva/joining.cpp gva/known_values.cpp gva/leasing.cpp
  PUBLIC npukit_base npukit_store_tier
  PRIVATE npukit_device npukit_store_copy npukit_store_directory npukit_store_disk npukit_store_pool
          npukit_store_transport npukit_topology)

add_subdirectory(replay)
add_subdirectory(http)
