add_library(bench_baseline MODULE baseline.cpp)
add_subdirectory(device)
add_subdirectory(profile)
add_subdirectory(transport)
