if(TARGET schedc)
  schedc_test(explainer-tests
    SOURCES CommandTest.cpp FakeTraces.cpp RecordingTest.cpp
    LIBRARIES schedc_explainer RUNS schedc)
endif()
