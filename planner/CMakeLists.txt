# Every file in gpus/ becomes a built-in GPU, named after the file.
embed_files(gpus/*.json Gpus.inc)
# And every file in families/ describes the models whose `model_type` is its name.
embed_files(families/*.json Families.inc)

add_library(schedc_planner STATIC
  Estimate.cpp
  Gpu.cpp
  LayoutString.cpp
  Modules.cpp
  Plan.cpp
  Split.cpp
  Training.cpp
  launch/Arguments.cpp
  launch/MegatronJob.cpp
  launch/MegatronModel.cpp
  launch/MegatronSplit.cpp
  launch/ReadScript.cpp
  models/Describe.cpp
  models/EvaluateFormula.cpp
  models/Family.cpp
  models/Model.cpp
  models/ParseFormula.cpp
  models/ReadModel.cpp
  models/Scope.cpp
  models/Value.cpp
  pricing/Collectives.cpp
  pricing/Ends.cpp
  pricing/Mixers.cpp
  pricing/Mlps.cpp
  pricing/Parts.cpp
  pricing/Pricer.cpp
  pricing/Profile.cpp
  pricing/StageLoads.cpp
  pricing/Workload.cpp
  recut/Recutter.cpp
  recut/SplitModel.cpp
  recut/SplitModelJson.cpp
  request/EstimateRequest.cpp
  request/Fields.cpp
  request/Flags.cpp
  request/PlanFields.cpp
  request/PlanRequest.cpp
  request/Request.cpp
  search/BalanceSplit.cpp
  search/Catalogue.cpp
  search/Footprint.cpp
  search/Forecast.cpp
  search/Layouts.cpp
  search/Margin.cpp
  search/NoFit.cpp
  search/PlanMaker.cpp
  search/Rank.cpp
  search/Screen.cpp
  search/SearchSplit.cpp
  search/Simplest.cpp
  trainers/Export.cpp
  trainers/Megatron.cpp
  trainers/Torchtitan.cpp
  trainers/Trainer.cpp
)
target_include_directories(schedc_planner PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(schedc_planner PUBLIC schedc_dsl schedc_simulator PRIVATE schedc_tuner)

# The library schedules that trainers run unless told otherwise, with one chunk and with more.
set_property(SOURCE Training.cpp PROPERTY COMPILE_DEFINITIONS
  SCHEDC_USUAL_SCHEDULE="1f1b" SCHEDC_USUAL_CHUNKED_SCHEDULE="interleaved-1f1b")

if(SCHEDC_TOOLS AND SCHEDC_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/bench/estimate
    ${PROJECT_BINARY_DIR}/tools/bench/estimate)
endif()
