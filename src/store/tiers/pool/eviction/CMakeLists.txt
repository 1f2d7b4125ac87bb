npukit_library(store_eviction
  SOURCES ghost_table.cpp policy.cpp policy_recovery.cpp policy_victim.cpp recency_stack.cpp
          request.cpp return_model.cpp timeline.cpp
  PRIVATE npukit_base)
