schedc_test(dsl-tests
  SOURCES ExpressionTest.cpp LibraryTest.cpp LoadTest.cpp StatementTest.cpp Version2Test.cpp
  LIBRARIES schedc_simulator)
