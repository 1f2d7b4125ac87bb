npukit_test(hold
  SOURCES hold_test.cpp options_test.cpp timeout_test.cpp
  LIBRARIES npukit_hold simulator_client)
