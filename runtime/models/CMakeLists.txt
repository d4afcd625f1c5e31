# These spend their time inside LibTorch, so they are compiled for a quick build.
add_library(schedc_models STATIC Graphs.cpp Models.cpp Reference.cpp Transformer.cpp)
target_compile_options(schedc_models PRIVATE -O0)
target_link_libraries(schedc_models PUBLIC schedc_runtime_core)
