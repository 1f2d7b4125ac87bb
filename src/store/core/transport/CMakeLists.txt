find_package(OpenSSL 1.1.1 REQUIRED)

npukit_library(store_transport
  SOURCES call.cpp channel.cpp connection_table.cpp dialer.cpp handshake.cpp hmac.cpp host.cpp
          host_tier.cpp link.cpp peer.cpp reactor.cpp secret.cpp server.cpp service.cpp splicer.cpp
          thread_pool.cpp tls.cpp tls_files.cpp user_secret.cpp wire.cpp
  PUBLIC npukit_store_copy npukit_store_core npukit_store_net
  PRIVATE OpenSSL::SSL ${CMAKE_DL_LIBS})

# Only the headers: the library is loaded at run time.
option(NPUKIT_UCX "Support UCX, if its headers are installed" ON)
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
if(NPUKIT_UCX AND UCX_INCLUDE_DIR)
  target_sources(npukit_store_transport PRIVATE ucx_lane.cpp ucx_library.cpp)
  target_include_directories(npukit_store_transport SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
else()
  target_sources(npukit_store_transport PRIVATE ucx_absent.cpp)
endif()
