npukit_library(base
  SOURCES cpu_set.cpp duration.cpp environment.cpp errors.cpp file.cpp log.cpp process.cpp
          size.cpp span.cpp
  PUBLIC fmt::fmt tl::expected Threads::Threads
  PRIVATE spdlog::spdlog ${CMAKE_DL_LIBS})
