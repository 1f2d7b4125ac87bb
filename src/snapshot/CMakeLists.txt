find_package(ZLIB REQUIRED)
find_package(SQLite3 REQUIRED)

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
target_include_directories(npukit_snapshot PRIVATE ${XXHASH_INCLUDE_DIR})
npukit_report_page(npukit_snapshot NAMESPACE npukit::snapshot TITLE "Memory report"
  SCRIPTS data.js widgets.js timeline.js spans.js segments.js flame.js holders.js verdicts.js main.js)
# nlohmann-json is slow to optimise, and these are not where the time goes.
set_source_files_properties(
  allocator_rules.cpp dicts.cpp findings.cpp read/assemble.cpp report/report.cpp write/slice.cpp
  write/text_formats.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
