schedc_test(simulator-tests
  SOURCES IdleTimeTest.cpp KnownAnswersTest.cpp SimulateTest.cpp TextViewsTest.cpp
  LIBRARIES schedc_simulator)

if(TARGET schedc_pictures)
  schedc_test(picture-tests SOURCES PictureTest.cpp LIBRARIES schedc_pictures)
endif()
