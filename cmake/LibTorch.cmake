# Defines torch_cpu and, where LibTorch has CUDA, torch_cuda. If the CUDA toolkit is there too, it
# defines nccl and nccl_headers. LibTorch is the one in SCHEDC_PYTHON's torch package, or the one at
# TORCH_ROOT.
#
# Torch's own CMake package would also demand nvcc, and a GPU to ask for its architecture.
if(SKBUILD)
  set(SCHEDC_PYTHON ${Python_EXECUTABLE})
elseif(NOT SCHEDC_PYTHON)
  execute_process(COMMAND bash -c "source scripts/environment.sh && torch_python"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE python OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(SCHEDC_PYTHON ${python} CACHE FILEPATH "The Python whose torch to build against" FORCE)
endif()
if(NOT TORCH_ROOT)
  # pip hides the environment that it installs into behind these variables. Its torch is the one
  # that the package will meet, so that is the one to build against.
  if(SKBUILD)
    set(unhide ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE)
  endif()
  execute_process(COMMAND ${unhide} ${SCHEDC_PYTHON} -c
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
include(TorchVersion)
torch_version_at("${TORCH_ROOT}" TORCH_VERSION)
if(NOT TORCH_VERSION OR TORCH_VERSION VERSION_LESS 2.11)
  if(SKBUILD)
    message(NOTICE "schedc: building without schedc.pipelining, since there is no torch 2.11 or later")
    set(SCHEDC_RUNTIME OFF)
    return()
  endif()
  unset(SCHEDC_PYTHON CACHE)
  message(FATAL_ERROR "The runtime needs torch 2.11 or later. Run `scripts/setup.sh runtime`, "
    "set SCHEDC_PYTHON or TORCH_ROOT, or turn SCHEDC_RUNTIME off.")
endif()

add_library(torch_cpu INTERFACE)
target_include_directories(torch_cpu SYSTEM INTERFACE
  ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)
target_link_libraries(torch_cpu INTERFACE ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so)

# The Python package needs no more: `import torch` loads the accelerator's library.
if(SKBUILD OR NOT EXISTS ${TORCH_ROOT}/lib/libtorch_cuda.so)
  return()
endif()

# Nothing refers to libtorch_cuda by name: loading it is what registers the CUDA operators.
add_library(torch_cuda INTERFACE)
target_link_libraries(torch_cuda INTERFACE torch_cpu
  "-Wl,--push-state,--no-as-needed,${TORCH_ROOT}/lib/libtorch_cuda.so,--pop-state")

# A process must not load a second NCCL or CUDA runtime, so torch's own come before the toolkit's.
find_package(CUDAToolkit QUIET)
file(GLOB wheels ${TORCH_ROOT}/../nvidia/nccl ${TORCH_ROOT}/../nvidia/cu[0-9]* ${TORCH_ROOT}/../nvidia/cuda_runtime)
set(cuda_places ${wheels} ${TORCH_ROOT} ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_TARGET_DIR})
find_path(cuda_include crt/host_config.h HINTS ${cuda_places} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include NO_CACHE)
find_path(nccl_include nccl.h HINTS ${cuda_places} PATH_SUFFIXES include NO_CACHE)
find_library(nccl_library libnccl.so.2 HINTS ${cuda_places} PATH_SUFFIXES lib lib64 NO_CACHE)
find_library(cudart_library NAMES libcudart.so.13 libcudart.so.12 NAMES_PER_DIR HINTS ${cuda_places}
  PATH_SUFFIXES lib lib64 NO_CACHE)
if(NOT (cuda_include AND nccl_include AND nccl_library AND cudart_library))
  message(NOTICE "schedc: building without native NCCL, since the CUDA toolkit or NCCL was not found. "
    "GPUs then need process groups.")
  return()
endif()

add_library(nccl_headers INTERFACE)
target_include_directories(nccl_headers SYSTEM INTERFACE ${nccl_include} ${cuda_include})

add_library(nccl INTERFACE)
target_link_libraries(nccl INTERFACE nccl_headers ${TORCH_ROOT}/lib/libc10_cuda.so ${nccl_library}
  ${cudart_library})
