# The report's page is compiled in, with its style sheet and scripts inlined.
set(scripts widgets.js table.js charts.js profile.js diff.js main.js)
list(TRANSFORM scripts PREPEND report/)
set(script "")
foreach(name ${scripts})
  file(READ ${name} text)
  string(APPEND script "${text}")
endforeach()
file(READ report/page.css style)
file(READ report/page.html page)
string(CONFIGURE "${page}" page @ONLY)
configure_file(report/page.cpp.in generated/page.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts} report/page.css report/page.html)

target_sources(npukit_command PRIVATE
  commands.cpp diff.cpp efficiency.cpp export.cpp json.cpp record.cpp report.cpp summary.cpp
  trace.cpp ${CMAKE_CURRENT_BINARY_DIR}/generated/page.cpp)
target_link_libraries(npukit_command PRIVATE npukit_profile npukit_profile_analysis)
