find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_package(OpenSSL 1.1.1 REQUIRED)

if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/wheel_licenses.cmake)
endif()

add_custom_target(npukit_python ALL)
# nanobind's own sources are compiled here too, and they shadow names.
add_compile_options(-Wno-shadow)

# npukit_extension(NAME SOURCES ... LIBRARIES ...) declares the module npukit._NAME.
function(npukit_extension name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  set(target npukit_python_${name})
  # In a domain of its own, it shares no C++ state with other modules, whose C++ library may differ.
  nanobind_add_module(${target} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN npukit_${name}
                      ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/calls.cpp ${ARG_SOURCES})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${target} PRIVATE ${ARG_LIBRARIES})
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _${name} LINK_DEPENDS ${exports})
  add_dependencies(npukit_python ${target})
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION npukit)
  else()
    # ./run setup puts the checkout's package on the path.
    set_target_properties(${target} PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/npukit)
  endif()
endfunction()

set(memcache ${PROJECT_SOURCE_DIR}/compat/native/bindings)
npukit_extension(core LIBRARIES npukit_memcache npukit_store OpenSSL::Crypto SOURCES
  cluster.cpp gather.cpp keys.cpp module.cpp namespaces.cpp paged.cpp parts.cpp pool.cpp
  prefixes.cpp secrets.cpp store.cpp store_handle.cpp values.cpp view.cpp
  ${memcache}/client.cpp ${memcache}/data.cpp ${memcache}/gva_calls.cpp ${memcache}/key_calls.cpp
  ${memcache}/key_info.cpp ${memcache}/client_keys.cpp)

add_subdirectory(snapshot)
add_subdirectory(bind)
add_subdirectory(hold)
add_subdirectory(profile)
add_subdirectory(http)
