find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(npukit_python NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  calls.cpp keys.cpp memcache.cpp module.cpp pool.cpp store.cpp values.cpp view.cpp)
target_link_libraries(npukit_python PRIVATE npukit_store)
set_target_properties(npukit_python PROPERTIES OUTPUT_NAME _core)

if(SKBUILD)
  install(TARGETS npukit_python DESTINATION npukit)
else()
  # ./run setup puts the checkout's package on the path.
  set(NPUKIT_EXTENSION_DIR ${PROJECT_SOURCE_DIR}/python/npukit CACHE PATH "Where _core is built")
  set_target_properties(npukit_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${NPUKIT_EXTENSION_DIR})
endif()
