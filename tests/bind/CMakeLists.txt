npukit_test(bind SOURCES planner_test.cpp LIBRARIES npukit_bind)
