add_library(tuning_cases STATIC Cases.cpp)
target_link_libraries(tuning_cases PUBLIC schedc_tuner)

add_executable(bench-tune Main.cpp Ragged.cpp)
target_link_libraries(bench-tune PRIVATE schedc_cli tuning_cases)
