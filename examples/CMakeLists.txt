add_executable(example-trainer trainer.cpp)
target_link_libraries(example-trainer PRIVATE schedc::runtime)

add_executable(example-scatter-gather scatter_gather.cpp)
target_link_libraries(example-scatter-gather PRIVATE schedc::runtime)
