npukit_library(store_net
  SOURCES address.cpp look_up.cpp patience.cpp peer_user.cpp socket.cpp
  PUBLIC npukit_base)
