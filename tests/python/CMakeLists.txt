if(NOT SCHEDC_PACKAGE OR NOT SCHEDC_RUNTIME)
  return()
endif()

execute_process(COMMAND bash -c "source scripts/environment.sh && printf %s \"$test_venv/bin/python\""
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE python)

# python_test(NAME LABEL argument...) gives the arguments to pytest.
function(python_test name label)
  add_test(NAME Python.${name} COMMAND ${python} -m pytest -q ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # A file whose tests all skip ends with a summary of that alone.
  set_tests_properties(Python.${name} PROPERTIES LABELS ${label} TIMEOUT 1200
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;OMP_NUM_THREADS=1;GLOO_SOCKET_IFNAME=lo")
endfunction()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
list(FILTER files EXCLUDE REGEX "test_torchtitan_toml") # It needs an older torchtitan.
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  python_test(${name} default ${file})
endforeach()
set_tests_properties(Python.test_install PROPERTIES LABELS periodic TIMEOUT 3000)
set_tests_properties(Python.test_cut_link PROPERTIES LABELS periodic)
set_property(TEST Python.test_model_parameters APPEND PROPERTY ENVIRONMENT
  SCHEDC_SHARED_DATA=${SCHEDC_SHARED_DATA})

# test_with_torchtitan(VERSION name...) runs those files in the environment of an older torchtitan.
function(test_with_torchtitan version)
  execute_process(
    COMMAND bash -c "source scripts/environment.sh && printf %s \"$(torchtitan_venv ${version})/bin/python\""
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE python)
  foreach(name IN LISTS ARGN)
    python_test(${name}-${version} default tests/python/${name}.py)
  endforeach()
endfunction()
test_with_torchtitan(0.3 test_torchtitan test_torchtitan_parallel test_torchtitan_plan)
test_with_torchtitan(0.2 test_torchtitan_toml)

python_test(compiled_with_inductor periodic tests/python/test_composition.py
  tests/python/test_split_backward.py tests/python/test_torchtitan.py -k compiled)
set_property(TEST Python.compiled_with_inductor APPEND PROPERTY ENVIRONMENT SCHEDC_TEST_BACKEND=inductor)
