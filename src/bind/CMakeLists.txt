npukit_library(bind
  SOURCES apply.cpp check.cpp journal.cpp journal_folder.cpp pages.cpp plan.cpp planner.cpp
          pools.cpp run.cpp shared.cpp threads.cpp undo.cpp
  PUBLIC npukit_topology)
