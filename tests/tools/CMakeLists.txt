if(TARGET schedc)
  schedc_test(command-tests SOURCES CommandTest.cpp DocsTest.cpp RUNS schedc)
endif()
