add_library(schedc_tuner STATIC
  Choices.cpp
  Frontier.cpp
  Problem.cpp
  Solution.cpp
  Starts.cpp
  Tune.cpp
  bound/ChainBound.cpp
  bound/GraphBound.cpp
  bound/LowerBound.cpp
  bound/Relaxation.cpp
  bound/Turnover.cpp
  search/ActionGraph.cpp
  search/Builders.cpp
  search/Draft.cpp
  search/Eviction.cpp
  search/Interleaved.cpp
  search/ListSchedule.cpp
  search/NeedlessEvictions.cpp
  search/Ordering.cpp
  search/Periodic.cpp
  search/SearchSpace.cpp
  search/Searcher.cpp
  search/Splice.cpp
  search/Sweeper.cpp
)
target_link_libraries(schedc_tuner PUBLIC schedc_dsl schedc_simulator)

# Not under tests/, where nothing is optimised.
if(SCHEDC_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/bench/tune ${PROJECT_BINARY_DIR}/tools/bench/tune)
endif()
