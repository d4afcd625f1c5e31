#include "compiler/formats/Numbers.h"
#include "compiler/proof/Memory.h"
#include "tests/support/Schedules.h"

#include <cmath>

namespace schedc::test {
namespace {

const Unit gibibytes = valueOf(readMemoryUnit("unit", "GiB"));

TEST(Units, OnlyBytesArePrintedAsMultiples) {
  EXPECT_EQ(sizeInWords(70821819187.2, {}), "70821819187.2");
  EXPECT_EQ(sizeInWords(70821819187.2, units::bytes), "65.96 GiB");
  EXPECT_EQ(sizeInWords(0x1p45, units::bytes), "32768 GiB");
  EXPECT_EQ(sizeInWords(0x1p20, units::bytes), "1 MiB");
  EXPECT_EQ(sizeInWords(1023, units::bytes), "1023 bytes");
}

TEST(Units, AWantedUnitConvertsKnownCostsAndNamesOthers) {
  EXPECT_EQ(sizeInWords(0x1p29, units::bytes.printedIn(gibibytes)), "0.5 GiB");
  EXPECT_EQ(sizeInWords(3, Unit().printedIn(gibibytes)), "3 GiB");
  EXPECT_EQ(timeInWords(2, units::seconds.printedIn(units::milliseconds)), "2000 ms");
  EXPECT_EQ(timeInWords(2, Unit().printedIn(units::milliseconds)), "2 ms");
}

TEST(Units, ASizeRoundedUpServesAsItsOwnLimit) {
  for (int step = 0; step < 80; ++step) {
    const double size = 1025 * std::pow(1.37, step);
    const std::string words = sizeInWords(size, units::bytes, 12, Rounding::Up);
    const double limit = valueOf(readSize("limit", words));
    EXPECT_TRUE(fitsWithin(size, limit) && limit < 1.002 * size) << words;
    EXPECT_EQ(sizeInWords(limit, units::bytes, 12, Rounding::Up), words);
    EXPECT_EQ(sizeInWords(limit, units::bytes, 12, Rounding::Down), words);
  }
}

TEST(Units, ACostsFileStatesThemOrHasAModel) {
  const Source source = sourceNamed("1f1b", {2, 2});
  EXPECT_EQ(costsFor(source, R"({"activation": 1e10})").memoryUnit, Unit());
  EXPECT_EQ(costsFor(source, R"({"model": {}})").memoryUnit, units::bytes);
  const Costs costs = costsFor(source, R"({"model": {}, "in_seconds": false})");
  EXPECT_EQ(costs.timeUnit, Unit());
  EXPECT_EQ(costsFor(source, outputOf([&](llvm::raw_ostream &out) {
                       writeCosts(costs, out);
                       return llvm::Error::success();
                     })),
            costs);
}

} // namespace
} // namespace schedc::test
