find_package(OpenSSL 1.1.1 REQUIRED)

npukit_library(store_transport
  SOURCES channel.cpp crew.cpp dialer.cpp handshake.cpp link.cpp peer.cpp reactor.cpp roster.cpp
          server.cpp service.cpp socket.cpp splicer.cpp tls.cpp wire.cpp
  PUBLIC npukit_store_tier
  PRIVATE OpenSSL::SSL ${CMAKE_DL_LIBS})
