compile_in_batches()
add_executable(bench-runtime Main.cpp Overhead.cpp Prediction.cpp)
target_link_libraries(bench-runtime PRIVATE schedc_cli schedc::runtime)
target_compile_options(bench-runtime PRIVATE -O1)
