#include "compiler/formats/Numbers.h"

#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

TEST(Size, IsAPlainNumberOrBytes) {
  const std::vector<std::pair<std::string, double>> sizes = {
      {"6", 6},       {"010", 10},           {"2.5e3", 2500},           {"0GiB", 0},
      {"1KiB", 1024}, {"1.5MiB", 1'572'864}, {"75GiB", 80'530'636'800}, {"1TiB", 1'099'511'627'776},
      {"1kB", 1000},  {"1e3MB", 1e9},        {"80 GB", 80e9},           {".5TB", 5e11},
  };
  for (const auto &[word, size] : sizes)
    EXPECT_EQ(valueOf(readSize("limit", word)), size) << word;
}

TEST(Size, AnythingElseIsRefused) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"", "'' is not a number"},
      {"GiB", "'GiB' is not a number"},
      {"inf", "'inf' is not a number"},
      {"nan GB", "'nan' is not a number"},
      {"1,5GB", "'1,5' is not a number"},
      {"1GiB 2MiB", "'1GiB 2' is not a number"},
      {"6 ", "'6 ' is not a number"},
      {"-1GiB", "cannot be negative"},
      {"1e300TB", "'1e300TB' is too large"},
      {"80Gb", "'Gb' is not a unit"},
      {"1KB", "'KB' is not a unit"},
  };
  for (const auto &[word, message] : mistakes) {
    llvm::Expected<double> size = readSize("limit", word);
    ASSERT_FALSE(size) << word;
    const Diagnostic refusal = diagnosticOf(size.takeError());
    EXPECT_EQ(refusal.code, Code::Usage);
    EXPECT_THAT(refusal.message, testing::StartsWith("limit: " + message));
  }
}

} // namespace
} // namespace schedc::test
