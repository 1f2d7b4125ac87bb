npukit_test(topology SOURCES host_test.cpp LIBRARIES npukit_topology)
