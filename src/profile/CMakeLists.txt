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
    analysis/activity.cpp analysis/csv.cpp analysis/diff.cpp analysis/discovery.cpp
    analysis/entry.cpp analysis/file_name.cpp analysis/findings.cpp analysis/header.cpp
    analysis/lanes.cpp analysis/number_forms.cpp analysis/grouper.cpp analysis/numbers.cpp
    analysis/profile.cpp analysis/summary.cpp analysis/table.cpp analysis/text_input.cpp
    analysis/timeline.cpp analysis/timeline_entries.cpp analysis/trace.cpp analysis/trace_writer.cpp
  PUBLIC npukit_base
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(npukit_profile_analysis SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
