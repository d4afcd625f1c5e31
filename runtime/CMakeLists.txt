compile_in_batches()

# All that a trainer with process groups needs, such as the Python package. It takes nothing but
# LibTorch: no headers of CUDA, NCCL or Gloo.
add_library(schedc_runtime_core STATIC
  Batch.cpp
  Calibration.cpp
  CompiledSchedule.cpp
  Errors.cpp
  MemoryProbe.cpp
  Pipeline.cpp
  Profile.cpp
  Programs.cpp
  Recorder.cpp
  Scatter.cpp
  Stage.cpp
  control/Activity.cpp
  control/Agreement.cpp
  control/Mailbox.cpp
  control/OwnAddress.cpp
  control/TcpChannel.cpp
  control/ThreadChannel.cpp
  control/Watchdog.cpp
  execute/ActionRunner.cpp
  execute/Aliasing.cpp
  execute/Autograd.cpp
  execute/Backward.cpp
  execute/Checkpoint.cpp
  execute/Executor.cpp
  execute/Forward.cpp
  execute/FusedAccumulation.cpp
  execute/Messenger.cpp
  execute/Offload.cpp
  execute/Ownership.cpp
  execute/Products.cpp
  execute/ProfilerRange.cpp
  execute/RandomState.cpp
  execute/SavedTensors.cpp
  execute/SplitBackward.cpp
  execute/Survey.cpp
  execute/Tape.cpp
  mesh/Membership.cpp
  mesh/MeshImpl.cpp
  mesh/Threads.cpp
  replicate/Buckets.cpp
  replicate/PlacedGradient.cpp
  replicate/Reducer.cpp
  replicate/Replication.cpp
  replicate/Shards.cpp
  replicate/Ties.cpp
  streams/DeviceStreams.cpp
  streams/HostStreams.cpp
  streams/Worker.cpp
  transport/PayloadSpec.cpp
  transport/ProcessGroupTransport.cpp
  transport/ThreadTransport.cpp
  tuning/CostModel.cpp
  tuning/CostModelJson.cpp
  tuning/Coupling.cpp
  tuning/Curves.cpp
  tuning/Decision.cpp
  tuning/Learner.cpp
  tuning/Orders.cpp
  tuning/StepSearch.cpp
  tuning/StepTuner.cpp
)
set_target_properties(schedc_runtime_core PROPERTIES UNITY_BUILD_BATCH_SIZE 18)
target_include_directories(schedc_runtime_core PUBLIC include)
target_link_libraries(schedc_runtime_core PUBLIC torch_cpu schedc_dsl schedc_simulator PRIVATE schedc_tuner)
if(SKBUILD)
  return()
endif()

# What a C++ trainer links. It adds Mesh::fromEnvironment, which makes its own Gloo groups and NCCL
# communicators.
find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)
add_library(schedc_runtime STATIC mesh/Environment.cpp mesh/GlooGroup.cpp)
target_include_directories(schedc_runtime SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_link_libraries(schedc_runtime PUBLIC schedc_runtime_core PRIVATE $<TARGET_NAME_IF_EXISTS:torch_cuda>)
add_library(schedc::runtime ALIAS schedc_runtime)

if(TARGET nccl)
  # By itself, so that the tests can link it against a double of NCCL.
  add_library(schedc_runtime_nccl STATIC transport/NcclTransport.cpp)
  target_link_libraries(schedc_runtime_nccl PUBLIC schedc_runtime_core nccl_headers)

  target_compile_definitions(schedc_runtime PRIVATE SCHEDC_HAS_NCCL)
  target_link_libraries(schedc_runtime PRIVATE schedc_runtime_nccl nccl)
endif()

add_subdirectory(models)

# What is installed: one library with the compiler and LLVM inside it, and out of sight.
file(CONFIGURE OUTPUT Empty.cpp CONTENT "")
add_library(schedc_runtime_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
set_target_properties(schedc_runtime_shared PROPERTIES OUTPUT_NAME schedc_runtime UNITY_BUILD OFF)
target_link_libraries(schedc_runtime_shared PRIVATE
  -Wl,--whole-archive $<TARGET_FILE:schedc_runtime> $<TARGET_FILE:schedc_runtime_core> -Wl,--no-whole-archive
  schedc_runtime)
target_link_options(schedc_runtime_shared PRIVATE
  LINKER:--exclude-libs=libLLVMSupport.a LINKER:--exclude-libs=libLLVMDemangle.a LINKER:--no-undefined)
