add_library(test_reference STATIC
  reference/Generate.cpp reference/GenerateGraph.cpp reference/GraphJudge.cpp reference/Judge.cpp)
target_include_directories(test_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(test_reference PRIVATE -O2) # It searches, unlike other test code.

schedc_test(compiler-tests
  SOURCES
    CollectivesTest.cpp
    CostsTest.cpp
    FilesTest.cpp
    MemoryTest.cpp
    NumbersTest.cpp
    ProgramTest.cpp
    RandomGraphTest.cpp
    RandomTest.cpp
    TorchCsvTest.cpp
    TransferTimingTest.cpp
    UnitsTest.cpp
    VerifyTest.cpp
  LIBRARIES schedc_simulator test_reference)
