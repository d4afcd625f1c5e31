add_library(published_runs STATIC Fit.cpp PublishedRuns.cpp)
target_link_libraries(published_runs PUBLIC schedc_planner)
target_compile_definitions(published_runs PRIVATE
  SCHEDC_STAND_INS="${CMAKE_CURRENT_SOURCE_DIR}/stand-ins.json")

add_executable(bench-estimate Main.cpp)
target_link_libraries(bench-estimate PRIVATE published_runs schedc_cli)
target_compile_definitions(bench-estimate PRIVATE
  SCHEDC_MODELS="${PROJECT_SOURCE_DIR}/examples/models/")
