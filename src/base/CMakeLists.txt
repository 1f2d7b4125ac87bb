find_package(ZLIB REQUIRED)

npukit_library(base
  SOURCES cpu_set.cpp duration.cpp environment.cpp errors.cpp escape.cpp file.cpp file_kind.cpp
          gzip_reader.cpp interruption.cpp log.cpp output_file.cpp parent_only.cpp process.cpp
          random.cpp size.cpp span.cpp text_reader.cpp transient_path.cpp
  PUBLIC fmt::fmt tl::expected Threads::Threads
  PRIVATE spdlog::spdlog ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_include_directories(npukit_base SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR} ${UTFCPP_INCLUDE_DIR})
