npukit_test(device
  SOURCES ascend_test.cpp copy_test.cpp cuda_test.cpp fault_test.cpp loader_test.cpp stuck_test.cpp
  LIBRARIES npukit_store_copy simulator_client)
