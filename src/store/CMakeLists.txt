npukit_library(store
  SOURCES paged_layout.cpp store_blocks.cpp
          client.cpp pools.cpp store.cpp store_namespaces.cpp tools/benchmark.cpp
          agent/agent.cpp agent/cluster_member.cpp agent/copy_table.cpp agent/election.cpp
          agent/pool_backend.cpp agent/settings.cpp agent/status.cpp 
          agent/cluster_state.cpp agent/disk_keeper.cpp agent/fence.cpp
          agent/peer_checker.cpp agent/readiness.cpp
          cache/cache.cpp cache/change_stream.cpp cache/draft_state.cpp cache/drafts.cpp
          cache/getting.cpp cache/leases.cpp cache/looking_up.cpp cache/waiting_parts.cpp
          cache/walk.cpp
          agent/copied_values.cpp agent/hot_copies.cpp agent/value_copier.cpp agent/warm_up.cpp
          cache/draining.cpp cache/hot_keys.cpp cache/ranking.cpp cache/receivers.cpp
  PUBLIC npukit_base npukit_store_core
  PRIVATE npukit_device npukit_store_transport npukit_topology)

add_subdirectory(core)
# Each tier adds its own sources to the library.
file(GLOB tiers CONFIGURE_DEPENDS tiers/*)
foreach(tier IN LISTS tiers)
  add_subdirectory(${tier})
endforeach()
add_subdirectory(agent/http)
add_subdirectory(tools/replay)
