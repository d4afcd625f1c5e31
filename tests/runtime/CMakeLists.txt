if(NOT SCHEDC_RUNTIME)
  return()
endif()
compile_in_batches()

add_library(conformance OBJECT
  conformance/Boundaries.cpp
  conformance/Conformance.cpp
  conformance/Faults.cpp
  conformance/Gradients.cpp
  conformance/Replicas.cpp
  conformance/Ties.cpp
)
target_link_libraries(conformance PUBLIC test_support schedc_models)

# LibTorch takes a second to load, so CTest runs a suite at a time, and not each test by itself.
function(add_suite name label program filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 1500 ENVIRONMENT OMP_NUM_THREADS=1
    SKIP_RETURN_CODE ${skipped_status})
endfunction()

add_executable(runtime-tests
  InManyProcesses.cpp
  InOneProcess.cpp
  Launch.cpp
  MemoryTest.cpp
  TapeTest.cpp
  TrainCommandTest.cpp
  UsageTest.cpp
)
target_compile_definitions(runtime-tests PRIVATE SCHEDC_PYTHON="${SCHEDC_PYTHON}")
target_link_libraries(runtime-tests PRIVATE conformance suite_main schedc::runtime)

add_suite(Runtime.Parts default runtime-tests -*/Conformance.*:Periodic*:TrainCommand.*)
add_suite(Runtime.TrainCommand default runtime-tests TrainCommand.*-*PyTorchUser*)
add_suite(Runtime.PyTorchUsersSchedule default runtime-tests *PyTorchUser*)
add_suite(Runtime.ConformanceOnThreads default runtime-tests Threads/*)
add_suite(Runtime.ConformanceOnGloo default runtime-tests Gloo/*)
add_suite(Runtime.ConformanceOnProcesses periodic runtime-tests Periodic/*)
add_suite(Runtime.Soak periodic runtime-tests PeriodicSoak.*)
foreach(shard RANGE 3)
  add_suite(Runtime.ConformanceOnGpu${shard} gpu runtime-tests Gpu/*)
  set_property(TEST Runtime.ConformanceOnGpu${shard} APPEND PROPERTY ENVIRONMENT
    GTEST_TOTAL_SHARDS=4 GTEST_SHARD_INDEX=${shard})
endforeach()

# This program links neither CUDA nor NCCL: a call that the doubles lack, such as any that would
# make the host wait, is a link error.
if(TARGET schedc_runtime_cuda)
  add_executable(doubles-tests doubles/DoublesTest.cpp doubles/FakeCuda.cpp doubles/FakeNccl.cpp)
  target_link_libraries(doubles-tests PRIVATE conformance suite_main schedc_runtime_cuda)
  add_suite(Runtime.ConformanceOnCudaDoubles default doubles-tests Doubles/*)
  add_suite(Runtime.ConformanceOnOneHardwareQueue default doubles-tests DoublesWithOneQueue/*)
  add_suite(Runtime.CudaDoublesHaveTeeth default doubles-tests -*/Conformance.*)
else()
  add_test(NAME Runtime.ConformanceOnCudaDoubles COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no CUDA")
  set_tests_properties(Runtime.ConformanceOnCudaDoubles PROPERTIES LABELS default SKIP_REGULAR_EXPRESSION skipped)
endif()
