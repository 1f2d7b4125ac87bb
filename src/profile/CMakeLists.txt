npukit_library(profile
  SOURCES
    record/api.cpp record/exporter.cpp record/launcher.cpp record/recording.cpp
    record/result_folder.cpp record/session.cpp record/span_ranges.cpp record/span_trace.cpp
    record/toolkit.cpp
  PUBLIC npukit_base
  PRIVATE npukit_device)

find_package(SQLite3 REQUIRED)

# Needs no CANN and no device.
npukit_library(profile_analysis
  SOURCES
    analysis/activity.cpp analysis/collectives.cpp analysis/diff.cpp analysis/efficiency.cpp
    analysis/findings.cpp analysis/gate.cpp analysis/grouper.cpp analysis/profile.cpp
    analysis/selection.cpp analysis/statistics.cpp analysis/steps.cpp analysis/summary.cpp
    read/collective_times.cpp read/counters.cpp read/csv.cpp read/database.cpp
    read/database_tables.cpp read/discovery.cpp read/entry.cpp read/file_name.cpp read/header.cpp
    read/json_input.cpp read/number_forms.cpp read/numbers.cpp read/sqlite.cpp read/step_marks.cpp
    read/table.cpp read/task_kinds.cpp read/text_input.cpp read/timeline.cpp
    read/timeline_entries.cpp trace/lanes.cpp trace/task_facts.cpp trace/trace.cpp
    trace/trace_writer.cpp
  PUBLIC npukit_base
  PRIVATE nlohmann_json::nlohmann_json SQLite::SQLite3)
target_include_directories(npukit_profile_analysis SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
