if(NOT SCHEDC_PACKAGE OR NOT SCHEDC_RUNTIME)
  return()
endif()

execute_process(COMMAND bash -c "source scripts/environment.sh && printf %s \"$test_venv/bin/python\""
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE python)
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  add_test(NAME Python.${name} COMMAND ${python} -m pytest -q ${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # A file whose tests all skip ends with a summary of that alone.
  set_tests_properties(Python.${name} PROPERTIES LABELS default TIMEOUT 1200
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;OMP_NUM_THREADS=1;GLOO_SOCKET_IFNAME=lo")
endforeach()
set_tests_properties(Python.test_install PROPERTIES LABELS periodic TIMEOUT 3000)
