target_sources(npukit_command PRIVATE
  commands.cpp diff.cpp efficiency.cpp export.cpp json.cpp record.cpp report.cpp summary.cpp
  trace.cpp)
npukit_report_page(npukit_command NAMESPACE npukit::cli::profiling TITLE "Profile report"
  SCRIPTS widgets.js table.js charts.js profile.js diff.js main.js)
target_link_libraries(npukit_command PRIVATE npukit_profile npukit_profile_analysis)
