npukit_extension(bind LIBRARIES npukit_bind SOURCES module.cpp)
