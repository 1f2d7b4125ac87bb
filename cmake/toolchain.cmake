# Compiler settings, and the function that declares a library of ours.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_definitions(NPUKIT_VERSION="${PROJECT_VERSION}")

# Batches halve the time. Every build has the same ones, so what compiles in CI compiles for users.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(NPUKIT_WERROR)
  add_compile_options(-Werror)
endif()

if(NPUKIT_SANITIZE)
  add_compile_options(-fsanitize=${NPUKIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${NPUKIT_SANITIZE})
  # TSan does not model fences. Ours order atomics against atomics, so it misses nothing by that.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-Wtsan HAVE_WTSAN)
  if(HAVE_WTSAN)
    add_compile_options(-Wno-tsan)
  endif()
endif()

# npukit_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...]) declares npukit_NAME.
function(npukit_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(npukit_${name} STATIC ${ARG_SOURCES})
  target_include_directories(npukit_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_features(npukit_${name} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  target_link_libraries(npukit_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()
