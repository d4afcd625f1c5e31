find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(ZLIB REQUIRED)

add_library(schedc_explainer STATIC
  Advice.cpp
  LibrarySchedules.cpp
  RecoverCosts.cpp
  Recording.cpp
  traces/AlignClocks.cpp
  traces/InferCells.cpp
  traces/LabelledCells.cpp
  traces/Launches.cpp
  traces/OwnTrace.cpp
  traces/Pipelines.cpp
  traces/RankRecord.cpp
  traces/ReadTrace.cpp
  traces/RecordedSteps.cpp
  traces/RecoverSchedule.cpp
  traces/TraceBuilder.cpp
  traces/Waits.cpp
)
target_include_directories(schedc_explainer SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(schedc_explainer PUBLIC schedc_planner PRIVATE schedc_tuner ZLIB::ZLIB)
