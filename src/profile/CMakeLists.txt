npukit_library(profile
  SOURCES
    record/api.cpp record/exporter.cpp record/launcher.cpp record/recording.cpp
    record/result_folder.cpp record/session.cpp record/span_ranges.cpp record/span_trace.cpp
    record/toolkit.cpp
  PUBLIC npukit_base
  PRIVATE npukit_device)
