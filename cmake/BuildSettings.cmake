# How every target of the project is compiled and linked.
include(CheckLinkerFlag)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
# Assertions stay on: they cost little, and a wrong proof costs a lot.
set(CMAKE_CXX_FLAGS_RELEASE "-O3")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # It fires falsely inside std::string.
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, checkouts in different folders share their cache entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

if(SCHEDC_SANITIZE)
  add_compile_options(-fsanitize=${SCHEDC_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SCHEDC_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    add_compile_options(-Wno-tsan) # About fences in the headers of LibTorch.
  endif()
endif()
if(SCHEDC_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# Compiles the targets that follow in this folder several files at a time. Parsing LibTorch's
# headers takes the compiler and clang-tidy far longer than any of our files does.
option(SCHEDC_BATCHES "Compile the files that include LibTorch in batches" ON)
macro(compile_in_batches)
  set(CMAKE_UNITY_BUILD ${SCHEDC_BATCHES})
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
endmacro()

# Writes `output` with a C++ initializer {"name", "text"} for each file that `pattern` matches.
function(embed_files pattern output)
  file(GLOB paths CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(entries "")
  foreach(path IN LISTS paths)
    cmake_path(GET path STEM name)
    file(READ ${path} text)
    string(APPEND entries "{\"${name}\", R\"sched(${text})sched\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@entries@" @ONLY)
endfunction()
