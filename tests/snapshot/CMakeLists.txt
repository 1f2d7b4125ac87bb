npukit_test(snapshot SOURCES model_test.cpp LIBRARIES npukit_snapshot)
