# These spend their time inside LibTorch, so they are compiled for a quick build.
add_compile_options(-O0)
compile_in_batches()

set(models ${PROJECT_SOURCE_DIR}/tests/models)
add_library(schedc_models STATIC
  ${models}/Models.cpp
  ${models}/Reference.cpp
  ${models}/Transformer.cpp
  MemoryProbe.cpp
)
target_link_libraries(schedc_models PUBLIC schedc_runtime_core)

add_executable(schedc-train Main.cpp Train.cpp)
target_link_libraries(schedc-train PRIVATE schedc_cli schedc_models schedc::runtime)
