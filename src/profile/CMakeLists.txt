npukit_library(profile
  SOURCES
    record/api.cpp record/exporter.cpp record/launcher.cpp record/recording.cpp
    record/result_folder.cpp record/session.cpp record/span_ranges.cpp record/span_trace.cpp
    record/toolkit.cpp
  PUBLIC npukit_base
  PRIVATE npukit_device)

# Needs no CANN and no device.
npukit_library(profile_analysis
  SOURCES
    analysis/activity.cpp read/csv.cpp analysis/diff.cpp read/discovery.cpp
    read/entry.cpp read/file_name.cpp analysis/findings.cpp read/header.cpp
    trace/lanes.cpp read/number_forms.cpp analysis/grouper.cpp read/numbers.cpp
    analysis/profile.cpp analysis/summary.cpp read/table.cpp read/text_input.cpp
    read/timeline.cpp read/timeline_entries.cpp trace/trace.cpp trace/trace_writer.cpp
  PUBLIC npukit_base
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(npukit_profile_analysis SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
