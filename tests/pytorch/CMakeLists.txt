# pytorch_test(NAME SCRIPT argument...) runs SCRIPT with the path of schedc, then the arguments.
function(pytorch_test name script)
  if(SCHEDC_PYTHON AND TARGET schedc)
    add_test(NAME PyTorch.${name} COMMAND
      ${SCHEDC_PYTHON} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script} $<TARGET_FILE:schedc> ${ARGN})
  else()
    add_test(NAME PyTorch.${name} COMMAND
      ${CMAKE_COMMAND} -E echo "Skipped: it needs schedc, and a Python with torch in SCHEDC_PYTHON")
  endif()
  set_tests_properties(PyTorch.${name} PROPERTIES
    LABELS default TIMEOUT 600 SKIP_REGULAR_EXPRESSION "(^|\n)Skipped: ")
endfunction()

pytorch_test(LibraryIsNoWorse compare_library.py)

pytorch_test(Trains1F1BWithFewerMicrobatchesThanRanks train_export.py 1f1b -p 3 -m 2)
pytorch_test(TrainsInterleavedAtAShapeThatItRefuses train_export.py interleaved-zb -p 2 -m 5 -v 4)
pytorch_test(TrainsVShaped train_export.py v-half -p 3 -m 4)
pytorch_test(TrainsOverlapped train_export.py dualpipe-v -p 2 -m 5)
pytorch_test(TrainsAnOldDialectOnceConverted train_export.py
  ${PROJECT_SOURCE_DIR}/tests/samples/fused-dialect.csv)
pytorch_test(TrainsAnIrregularScheduleOnceRepaired train_export.py
  ${CMAKE_CURRENT_SOURCE_DIR}/irregular.csv)
