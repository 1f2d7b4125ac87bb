npukit_extension(hold LIBRARIES npukit_hold SOURCES module.cpp)
