# Builds the package into build/python/schedc, which works with PYTHONPATH=build/python.
if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${SCHEDC_PYTHON})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${PROJECT_BINARY_DIR}/python/schedc)

add_custom_target(package_parts)
function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE -O1)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL) # Torch may bring an LLVM of its own.
  add_dependencies(package_parts ${name})
  install(TARGETS ${name} DESTINATION schedc COMPONENT python)
endfunction()

execute_process(COMMAND ${Python_EXECUTABLE} -c "import pybind11; print(pybind11.get_include())"
  OUTPUT_VARIABLE from_pip OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(pybind11_include pybind11/pybind11.h HINTS ${from_pip} ${TORCH_ROOT}/include REQUIRED NO_CACHE)

add_extension(_core bindings/Core.cpp bindings/Planner.cpp)
target_include_directories(_core SYSTEM PRIVATE ${pybind11_include})
target_compile_definitions(_core PRIVATE SCHEDC_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE schedc_planner schedc_simulator schedc_tuner)
if(TARGET schedc_pictures) # Without Graphviz, the package does everything but draw.
  target_compile_definitions(_core PRIVATE SCHEDC_HAS_PICTURES)
  target_link_libraries(_core PRIVATE schedc_pictures)
endif()

if(SCHEDC_RUNTIME)
  # It takes torch's process groups, so it must use torch's own copy of pybind11 where there is one.
  compile_in_batches()
  add_extension(_runtime bindings/LeafWatch.cpp bindings/ProcessGroups.cpp
    bindings/PythonFrontend.cpp bindings/Runtime.cpp)
  target_include_directories(_runtime SYSTEM PRIVATE ${TORCH_ROOT}/include ${pybind11_include})
  target_link_libraries(_runtime PRIVATE schedc_runtime_core ${TORCH_ROOT}/lib/libtorch_python.so)
  file(CONFIGURE OUTPUT ${package}/torch_version.txt CONTENT "${TORCH_VERSION}\n")
  install(FILES ${package}/torch_version.txt DESTINATION schedc COMPONENT python)
endif()

if(SKBUILD)
  add_dependencies(package_parts schedc)
  install(TARGETS schedc DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/schedc schedc/*)
list(REMOVE_ITEM sources __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/schedc/${source} ${package}/${source} SYMBOLIC)
endforeach()
