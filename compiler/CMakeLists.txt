add_library(schedc_compiler STATIC
  Costs.cpp
  Diagnostic.cpp
  InParallel.cpp
  Program.cpp
  Schedule.cpp
  Shape.cpp
  ShapeBuilder.cpp
  Source.cpp
  SourceFile.cpp
  Text.cpp
  Units.cpp
  formats/CostsJson.cpp
  formats/Files.cpp
  formats/JsonReader.cpp
  formats/Numbers.cpp
  formats/ProgramJson.cpp
  formats/ReadTorchCsv.cpp
  formats/Table.cpp
  formats/Targets.cpp
  formats/TorchHazards.cpp
  formats/TorchWaits.cpp
  formats/UntangleFusedCells.cpp
  formats/Version.cpp
  formats/WriteRows.cpp
  formats/WriteTorchCsv.cpp
  lowering/AssignEvents.cpp
  lowering/AssignSlots.cpp
  lowering/InsertCollectives.cpp
  lowering/InsertTransfers.cpp
  lowering/InterleaveStreams.cpp
  lowering/Lower.cpp
  lowering/PlanCollectives.cpp
  proof/CheckCollectives.cpp
  proof/Memory.cpp
  proof/ProveBuffers.cpp
  proof/ProveProgram.cpp
  proof/ProveTransfers.cpp
  proof/VerifySchedule.cpp
  proof/WaitCycle.cpp
  timing/Replay.cpp
  timing/RunEagerly.cpp
)
target_include_directories(schedc_compiler PUBLIC ${PROJECT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(schedc_compiler PUBLIC llvm_support PRIVATE Threads::Threads)
