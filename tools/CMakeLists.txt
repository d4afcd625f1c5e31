find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)

add_library(schedc_cli STATIC
  common/CommandLine.cpp
  common/Report.cpp
  common/TextTable.cpp
)
target_include_directories(schedc_cli SYSTEM PUBLIC ${CLI11_INCLUDE_DIR})
target_compile_definitions(schedc_cli PRIVATE SCHEDC_VERSION="${PROJECT_VERSION}")
target_link_libraries(schedc_cli PUBLIC schedc_dsl)

if(TARGET schedc::runtime)
  add_subdirectory(train)
  if(SCHEDC_TESTS)
    add_subdirectory(bench/runtime)
  endif()
endif()

if(SCHEDC_TOOLS)
  add_executable(schedc
    schedc/Check.cpp
    schedc/Cli.cpp
    schedc/Compare.cpp
    schedc/Compile.cpp
    schedc/Draw.cpp
    schedc/Drawing.cpp
    schedc/Estimate.cpp
    schedc/Explain.cpp
    schedc/Explanation.cpp
    schedc/FrontierPicture.cpp
    schedc/Job.cpp
    schedc/List.cpp
    schedc/Main.cpp
    schedc/Plan.cpp
    schedc/Recutting.cpp
    schedc/Sim.cpp
    schedc/TrainingFlags.cpp
    schedc/TrainingReport.cpp
    schedc/Tune.cpp
    schedc/TuneFrontier.cpp
  )
  target_link_libraries(schedc PRIVATE schedc_cli schedc_explainer schedc_pictures schedc_planner schedc_tuner)

  find_library(JEMALLOC_LIBRARY libjemalloc_pic.a)
  if(JEMALLOC_LIBRARY AND NOT SCHEDC_SANITIZE)
    target_sources(schedc PRIVATE schedc/LargePages.cpp)
    target_link_libraries(schedc PRIVATE ${JEMALLOC_LIBRARY})
  endif()
endif()
