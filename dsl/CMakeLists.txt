# Every file in library/ becomes a built-in schedule, named after the file.
embed_files(library/*.sched Library.inc)

add_library(schedc_dsl STATIC
  Calculator.cpp
  Evaluate.cpp
  Lexer.cpp
  Library.cpp
  Load.cpp
  NextMicrobatch.cpp
  Parse.cpp
  ParseExpression.cpp
  RowWriter.cpp
  Squeeze.cpp
)
target_include_directories(schedc_dsl PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(schedc_dsl PUBLIC schedc_compiler)
