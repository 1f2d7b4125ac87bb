target_sources(npukit_command PRIVATE serve.cpp service.cpp token.cpp)
target_link_libraries(npukit_command PRIVATE npukit_memcache_http)
