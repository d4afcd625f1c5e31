# Optimised, unlike the rest of the tests: it visits millions of schedules.
add_library(exhaustive_search STATIC Exhaustive.cpp)
target_link_libraries(exhaustive_search PUBLIC schedc_tuner)
target_compile_options(exhaustive_search PRIVATE -O2)

schedc_test(tuner_tests
  SOURCES
    EvictionTest.cpp
    FrontierTest.cpp
    LowerBoundTest.cpp
    SearchTest.cpp
    TuneTest.cpp
    UnequalTest.cpp
  LIBRARIES exhaustive_search test_reference tuning_cases)

if(SCHEDC_TOOLS)
  schedc_test(tune_command_tests SOURCES CommandTest.cpp RUNS schedc bench-tune)

  add_test(NAME Tune.WritesAScheduleForPyTorch COMMAND schedc tune -p 3 -m 6 --memory-limit 5
    --iterations 500 --costs ${CMAKE_CURRENT_SOURCE_DIR}/unequal.json -o tuned.csv)
  set_tests_properties(Tune.WritesAScheduleForPyTorch PROPERTIES
    LABELS default FIXTURES_SETUP tuned_csv)
  pytorch_test(TrainsATunedSchedule train_export.py ${CMAKE_CURRENT_BINARY_DIR}/tuned.csv)
  set_tests_properties(PyTorch.TrainsATunedSchedule PROPERTIES FIXTURES_REQUIRED tuned_csv)
endif()
