# A user's project. It sees only what was installed.
cmake_minimum_required(VERSION 3.22)
project(trainer CXX)

find_package(schedc 0.1 REQUIRED)
add_executable(trainer ../../../examples/trainer.cpp)
target_link_libraries(trainer PRIVATE schedc::runtime)
