npukit_test(topology SOURCES host_test.cpp tables_test.cpp LIBRARIES npukit_topology)
