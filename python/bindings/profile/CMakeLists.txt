npukit_extension(profile LIBRARIES npukit_profile SOURCES module.cpp)
