find_package(ZLIB REQUIRED)
find_package(SQLite3 REQUIRED)

# The report's page is compiled in, with its style sheet and scripts inlined.
set(scripts data.js widgets.js timeline.js spans.js segments.js flame.js holders.js verdicts.js
            main.js)
list(TRANSFORM scripts PREPEND report/)
set(script "")
foreach(name ${scripts})
  file(READ ${name} text)
  string(APPEND script "${text}")
endforeach()
file(READ report/page.css style)
file(READ report/page.html page)
string(CONFIGURE "${page}" page @ONLY)
configure_file(report/page.h.in generated/snapshot/report/page.h @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts} report/page.css report/page.html)

npukit_library(snapshot
  SOURCES allocator_rules.cpp dicts.cpp entities.cpp findings.cpp history.cpp replay.cpp
          analysis/annotations.cpp analysis/categories.cpp analysis/loop.cpp analysis/phases.cpp
          analysis/steps.cpp analysis/health.cpp analysis/holders.cpp analysis/leaks.cpp analysis/oom.cpp
          read/assemble.cpp read/document.cpp read/input.cpp read/json.cpp read/load.cpp
          read/pickle.cpp report/report.cpp selection.cpp
          write/slice.cpp write/sqlite.cpp write/text_formats.cpp
          analysis/checks.cpp write/split.cpp
  PUBLIC npukit_base nlohmann_json::nlohmann_json
  PRIVATE ZLIB::ZLIB SQLite::SQLite3)
target_include_directories(npukit_snapshot PRIVATE
  ${XXHASH_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
# nlohmann-json is slow to optimise, and these are not where the time goes.
set_source_files_properties(
  allocator_rules.cpp dicts.cpp findings.cpp read/assemble.cpp report/report.cpp write/slice.cpp
  write/text_formats.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
