# Every file in library/ becomes a built-in schedule, named after the file.
file(GLOB schedules CONFIGURE_DEPENDS library/*.sched)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schedules})
foreach(path IN LISTS schedules)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"sched(${text})sched\"},\n")
endforeach()
file(CONFIGURE OUTPUT Library.inc CONTENT "@entries@" @ONLY)

add_library(schedc_dsl STATIC
  Calculator.cpp
  Evaluate.cpp
  Lexer.cpp
  Library.cpp
  Load.cpp
  Parse.cpp
  ParseExpression.cpp
  Squeeze.cpp
)
target_include_directories(schedc_dsl PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(schedc_dsl PUBLIC schedc_compiler)
