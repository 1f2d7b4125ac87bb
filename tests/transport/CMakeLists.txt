npukit_test(transport LIBRARIES npukit_store_transport SOURCES
  fixture.cpp access_test.cpp fault_test.cpp transfer_test.cpp wire_test.cpp)
target_compile_definitions(transport_test PRIVATE
  NPUKIT_MAKE_CERTIFICATES="${CMAKE_CURRENT_SOURCE_DIR}/make_certificates.sh")
if(NPUKIT_UCX AND UCX_INCLUDE_DIR)
  target_compile_definitions(transport_test PRIVATE NPUKIT_HAS_UCX)
endif()
