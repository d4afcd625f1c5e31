if(NOT SCHEDC_RUNTIME)
  return()
endif()
compile_in_batches()

add_library(conformance OBJECT
  conformance/BeyondChains.cpp
  conformance/Boundaries.cpp
  conformance/Conformance.cpp
  conformance/Faults.cpp
  conformance/Gradients.cpp
  conformance/Replicas.cpp
  conformance/Ties.cpp
  conformance/TunedSteps.cpp
  conformance/Waste.cpp
)
target_link_libraries(conformance PUBLIC test_support schedc_models)

# LibTorch takes a second to load, so CTest runs a suite at a time, and not each test by itself.
function(add_suite name label program filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 1500
    ENVIRONMENT "OMP_NUM_THREADS=1;GLOO_SOCKET_IFNAME=lo;NCCL_SOCKET_IFNAME=lo"
    SKIP_RETURN_CODE ${skipped_status})
endfunction()

add_executable(runtime-tests
  ControlTest.cpp
  CostModelTest.cpp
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

# This program links neither CUDA nor NCCL.
add_executable(doubles-tests
  doubles/DeviceMemoryTest.cpp
  doubles/FakeDevice.cpp
  doubles/FakeOperators.cpp
  doubles/FakeProcessGroup.cpp
  doubles/Launchers.cpp
  doubles/ProcessGroupTest.cpp
  doubles/TeethTest.cpp
)
target_link_libraries(doubles-tests PRIVATE conformance suite_main)
# Every operator of the suite runs through these two.
set_source_files_properties(doubles/FakeDevice.cpp doubles/FakeOperators.cpp PROPERTIES
  COMPILE_OPTIONS -O1)
add_suite(Runtime.ConformanceOnLazyGroupDoubles default doubles-tests LazyGroups/*)
add_suite(Runtime.ConformanceOnEagerGroupDoubles default doubles-tests EagerGroupsWithOneQueue/*)
add_suite(Runtime.Doubles default doubles-tests -*/Conformance.*)
if(TARGET schedc_runtime_nccl)
  target_sources(doubles-tests PRIVATE doubles/FakeNccl.cpp doubles/NativeNcclTest.cpp)
  target_link_libraries(doubles-tests PRIVATE schedc_runtime_nccl)
  add_suite(Runtime.ConformanceOnNcclDoubles default doubles-tests NativeNccl/*)
else()
  add_test(NAME Runtime.ConformanceOnNcclDoubles COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no NCCL")
  set_tests_properties(Runtime.ConformanceOnNcclDoubles PROPERTIES LABELS default SKIP_REGULAR_EXPRESSION skipped)
endif()
