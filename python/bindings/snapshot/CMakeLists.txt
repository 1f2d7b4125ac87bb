npukit_extension(snapshot LIBRARIES npukit_snapshot SOURCES module.cpp)
