// One test of each outcome, for ChecksTest.cpp to choose from.

#include <gtest/gtest.h>

TEST(Sample, Passes) { SUCCEED(); }
TEST(Sample, Skips) { GTEST_SKIP(); }
TEST(Sample, Fails) { FAIL(); }
