# Read by find_package(npukit). The libraries are static, so what they link to is needed too.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(spdlog)
find_dependency(tl-expected)
find_dependency(nlohmann_json)
find_dependency(OpenSSL)
find_dependency(SQLite3)
find_dependency(ZLIB)

include(${CMAKE_CURRENT_LIST_DIR}/npukit-targets.cmake)
