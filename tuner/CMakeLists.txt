add_library(schedc_tuner STATIC
  Choices.cpp
  Frontier.cpp
  Problem.cpp
  Solution.cpp
  Tune.cpp
  bound/LowerBound.cpp
  bound/Relaxation.cpp
  search/Draft.cpp
  search/ListSchedule.cpp
  search/SearchSpace.cpp
  search/Periodic.cpp
  search/Searcher.cpp
  search/Sweeper.cpp
)
target_link_libraries(schedc_tuner PUBLIC schedc_dsl schedc_simulator)

# Not under tests/, where nothing is optimised.
if(SCHEDC_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/bench/tune ${PROJECT_BINARY_DIR}/tools/bench/tune)
endif()
