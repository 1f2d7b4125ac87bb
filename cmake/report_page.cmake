# npukit_report_page(TARGET NAMESPACE name TITLE text SCRIPTS files...) joins body.html, page.css
# and the scripts of the folder report/ into one page. TARGET includes it as if it were page.h there.
function(npukit_report_page target)
  cmake_parse_arguments(ARG "" "NAMESPACE;TITLE" "SCRIPTS" ${ARGN})
  list(TRANSFORM ARG_SCRIPTS PREPEND report/)
  set(script "")
  foreach(name ${ARG_SCRIPTS})
    file(READ ${name} text)
    string(APPEND script "${text}")
  endforeach()
  file(READ report/page.css style)
  file(READ report/body.html body)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${ARG_SCRIPTS} report/page.css report/body.html)

  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/report_page.h.in generated/${folder}/report/page.h @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
