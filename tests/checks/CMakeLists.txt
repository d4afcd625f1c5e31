# Tests of the checks themselves: a check that cannot fail is worse than none.
add_executable(sample-suite SampleSuite.cpp)
target_link_libraries(sample-suite PRIVATE suite_main)
schedc_test(checks-tests SOURCES ChecksTest.cpp RUNS sample-suite)
target_compile_definitions(checks-tests PRIVATE SCHEDC_SKIPPED=${skipped_status})
