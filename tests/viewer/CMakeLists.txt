if(SCHEDC_TOOLS)
  schedc_test(viewer_tests SOURCES DrawCommandTest.cpp PageTest.cpp TraceTest.cpp
    LIBRARIES schedc_simulator RUNS schedc)
endif()
