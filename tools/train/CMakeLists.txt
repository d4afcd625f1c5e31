# It spends its time inside LibTorch, so it is compiled for a quick build.
add_compile_options(-O0)
compile_in_batches()

add_executable(schedc-train Main.cpp Train.cpp)
target_link_libraries(schedc-train PRIVATE schedc_cli schedc_models schedc::runtime)
