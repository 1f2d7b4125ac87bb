npukit_test(bind SOURCES planner_test.cpp shared_test.cpp LIBRARIES npukit_bind)
