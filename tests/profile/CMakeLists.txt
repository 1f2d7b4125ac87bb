add_subdirectory(simulator)

npukit_test(profile
  SOURCES byte_mask_test.cpp limits_test.cpp reading_test.cpp session_test.cpp statistics_test.cpp
  LIBRARIES npukit_profile npukit_profile_analysis simulator_client)
