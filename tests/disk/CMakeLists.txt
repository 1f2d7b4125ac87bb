npukit_test(disk
  SOURCES damage_test.cpp fixture.cpp format_test.cpp loss_test.cpp migration_test.cpp
          model_test.cpp namespace_test.cpp tier_test.cpp
  LIBRARIES npukit_store_disk)
