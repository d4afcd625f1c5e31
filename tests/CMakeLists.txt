# By file, since a GPU machine has GoogleTest from the bundle, without its CMake package.
find_path(GTEST_INCLUDE_DIR gmock/gmock.h REQUIRED)
find_package(Threads REQUIRED)
set(needs Threads::Threads)
foreach(name gtest gmock gmock_main)
  find_library(GTEST_${name}_LIBRARY ${name} REQUIRED)
  add_library(GTest::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(GTest::${name} PROPERTIES IMPORTED_LOCATION ${GTEST_${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${GTEST_INCLUDE_DIR} INTERFACE_LINK_LIBRARIES ${needs})
  set(needs GTest::${name})
endforeach()
include(GoogleTest)

set(SCHEDC_SHARED_DATA ${PROJECT_SOURCE_DIR}/../shared/data CACHE PATH
  "Outside data with known answers; tests that need it skip if it is absent")

# Test code runs once, so it is compiled for a quick build.
add_compile_options(-O0)

add_library(test_support STATIC support/Files.cpp support/Process.cpp)
target_link_libraries(test_support PUBLIC schedc_dsl GTest::gmock)
target_compile_definitions(test_support PRIVATE
  SCHEDC_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  SCHEDC_BINARY_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  SCHEDC_SHARED_DATA="${SCHEDC_SHARED_DATA}")

# For programs that CTest runs a suite at a time: give it this status as SKIP_RETURN_CODE.
set(skipped_status 77)
add_library(suite_main OBJECT support/SuiteMain.cpp)
target_link_libraries(suite_main PUBLIC GTest::gmock)
target_compile_definitions(suite_main PRIVATE SCHEDC_SKIPPED=${skipped_status})

# schedc_test(NAME SOURCES file... [LIBRARIES target...] [RUNS program...])
function(schedc_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;RUNS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock_main ${arg_LIBRARIES})
  if(arg_RUNS)
    add_dependencies(${name} ${arg_RUNS})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS default TIMEOUT 600)
endfunction()

# Each folder with a CMakeLists.txt is a suite.
set(SCHEDC_SUITES "*" CACHE STRING "The folders of tests to build, as a glob")
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${SCHEDC_SUITES}/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
