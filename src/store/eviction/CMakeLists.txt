npukit_library(store_eviction
  SOURCES policy.cpp
  PRIVATE npukit_base)
