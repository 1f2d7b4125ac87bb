# Puts the licences of what is linked into a wheel among its metadata.

set(NPUKIT_BUNDLED_LICENSES "" CACHE PATH "The licences of the static libraries that the build finds")
set(licenses ${SKBUILD_METADATA_DIR}/licenses/bundled)
if(NPUKIT_BUNDLED_LICENSES)
  install(DIRECTORY ${NPUKIT_BUNDLED_LICENSES}/ DESTINATION ${licenses})
endif()

file(GLOB nanobind_license ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${nanobind_license} DESTINATION ${licenses} RENAME nanobind.txt)

# nanobind's hash table has its licence only at the top of its headers.
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(REGEX REPLACE "\\*/.*" "*/\n" notice "${header}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt "${notice}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt DESTINATION ${licenses})
