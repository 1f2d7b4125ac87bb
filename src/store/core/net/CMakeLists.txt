npukit_library(store_net
  SOURCES address.cpp look_up.cpp peer_user.cpp socket.cpp timeouts.cpp
  PUBLIC npukit_base)
