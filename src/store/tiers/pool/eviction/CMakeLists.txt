npukit_library(store_eviction
  SOURCES ghost_table.cpp policy.cpp policy_recovery.cpp recency_stack.cpp tuner.cpp
  PRIVATE npukit_base)
