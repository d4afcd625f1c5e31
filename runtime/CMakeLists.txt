compile_in_batches()

# schedc_runtime is what a trainer links. It is built in three parts, so that the tests can link
# the first two against doubles of CUDA and NCCL.
add_library(schedc_runtime_core STATIC
  Batch.cpp
  CompiledSchedule.cpp
  Errors.cpp
  Pipeline.cpp
  Profile.cpp
  Recorder.cpp
  Scatter.cpp
  Stage.cpp
  execute/Aliasing.cpp
  execute/Autograd.cpp
  execute/Executor.cpp
  execute/Layout.cpp
  execute/Messenger.cpp
  execute/Ownership.cpp
  execute/Products.cpp
  execute/SplitBackward.cpp
  execute/Survey.cpp
  execute/Tape.cpp
  mesh/Activity.cpp
  mesh/Group.cpp
  mesh/HostStreams.cpp
  mesh/Mailbox.cpp
  mesh/MeshImpl.cpp
  mesh/Threads.cpp
  mesh/Watchdog.cpp
  mesh/Worker.cpp
  replicate/Bucket.cpp
  replicate/Replication.cpp
  replicate/Ties.cpp
  transport/ThreadTransport.cpp
)
target_include_directories(schedc_runtime_core PUBLIC include)
target_link_libraries(schedc_runtime_core PUBLIC torch_cpu schedc_dsl schedc_simulator)

find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)
add_library(schedc_runtime STATIC
  mesh/Backend.cpp
  mesh/Environment.cpp
  transport/ProcessGroupTransport.cpp
)
target_include_directories(schedc_runtime SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_link_libraries(schedc_runtime PUBLIC schedc_runtime_core)
add_library(schedc::runtime ALIAS schedc_runtime)

if(TARGET torch_cuda)
  add_library(schedc_runtime_cuda STATIC cuda/CudaStreams.cpp cuda/NcclTransport.cpp)
  target_link_libraries(schedc_runtime_cuda PUBLIC schedc_runtime_core cuda_headers)

  target_sources(schedc_runtime PRIVATE cuda/TorchCuda.cpp)
  target_compile_definitions(schedc_runtime PRIVATE SCHEDC_HAS_CUDA)
  target_link_libraries(schedc_runtime PRIVATE schedc_runtime_cuda torch_cuda)
endif()

# What is installed: one library with the compiler and LLVM inside it, and out of sight.
file(CONFIGURE OUTPUT Empty.cpp CONTENT "")
add_library(schedc_runtime_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
set_target_properties(schedc_runtime_shared PROPERTIES OUTPUT_NAME schedc_runtime UNITY_BUILD OFF)
target_link_libraries(schedc_runtime_shared PRIVATE
  -Wl,--whole-archive $<TARGET_FILE:schedc_runtime> $<TARGET_FILE:schedc_runtime_core> -Wl,--no-whole-archive
  schedc_runtime)
target_link_options(schedc_runtime_shared PRIVATE
  LINKER:--exclude-libs=libLLVMSupport.a LINKER:--exclude-libs=libLLVMDemangle.a LINKER:--no-undefined)
