# What `cmake --install` installs: the command, the public headers, and static libraries that
# find_package(npukit) gives as npukit::store, ::snapshot, ::bind, ::hold and ::profile.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(parts store snapshot bind hold profile)
set(internals base topology device store_copy store_directory store_disk store_eviction store_pool
              store_net store_core store_transport)
foreach(name IN LISTS parts internals)
  set_target_properties(npukit_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS npukit_${name} EXPORT npukit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
foreach(name IN LISTS parts)
  add_library(npukit::${name} ALIAS npukit_${name})
endforeach()

install(TARGETS npukit_command)
install(DIRECTORY include/npukit TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/npukit)
write_basic_package_version_file(npukit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT npukit NAMESPACE npukit:: FILE npukit-targets.cmake DESTINATION ${folder})
install(FILES cmake/npukit-config.cmake ${PROJECT_BINARY_DIR}/npukit-config-version.cmake
        DESTINATION ${folder})
