add_library(fuzz_exercise OBJECT Exercise.cpp)
target_link_libraries(fuzz_exercise PUBLIC schedc_dsl schedc_simulator)

foreach(reader IN ITEMS Language Csv Costs Program)
  string(TOLOWER fuzz-${reader} target)
  if(SCHEDC_FUZZERS)
    add_executable(${target} ${reader}.cpp)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    # Compiled all the same, so that it is linted and cannot rot.
    add_library(${target} OBJECT ${reader}.cpp)
  endif()
  target_link_libraries(${target} PRIVATE fuzz_exercise)
endforeach()
