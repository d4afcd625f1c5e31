// The `main` of programs that CTest runs a whole suite at a time. The exit status alone gives the
// verdict, since a suite's output speaks of skips even when another of its tests has failed.

#include <gmock/gmock.h>

int main(int argc, char **argv) {
  testing::InitGoogleMock(&argc, argv);
  if (RUN_ALL_TESTS() != 0)
    return 1;
  const testing::UnitTest &run = *testing::UnitTest::GetInstance();
  return run.successful_test_count() == 0 && run.skipped_test_count() > 0 ? SCHEDC_SKIPPED : 0;
}
