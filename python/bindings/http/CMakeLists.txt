npukit_extension(http LIBRARIES npukit_store_http SOURCES module.cpp)
