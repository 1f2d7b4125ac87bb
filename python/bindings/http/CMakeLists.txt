npukit_extension(http LIBRARIES npukit_memcache_http SOURCES module.cpp)
