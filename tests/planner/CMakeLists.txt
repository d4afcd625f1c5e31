if(SCHEDC_TOOLS)
  schedc_test(planner_tests
    SOURCES CommandsTest.cpp EstimateTest.cpp InputsTest.cpp LayoutStringTest.cpp
      MegatronArgsTest.cpp ModelTest.cpp PlanTest.cpp PricingTest.cpp RecutTest.cpp SplitTest.cpp TrainersTest.cpp
    LIBRARIES schedc_planner published_runs
    RUNS schedc)
endif()
