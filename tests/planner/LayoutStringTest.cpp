#include "planner/LayoutString.h"

#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

LayoutString parsed(llvm::StringRef layout) {
  Warnings warnings;
  return orAbandon(parseLayoutString(layout, warnings));
}

TEST(LayoutString, ReadsTheWholeGrammar) {
  for (const auto &[layout, layers] : {std::pair{"EL", "0"},
                                       {"Ettt|tL", "3,1"},
                                       {"Et*3|(tt|)*29,m|L", "3,29*2,0,0"},
                                       {"E(t|t)*2L", "1,2,1"},
                                       {"E,(|t*10)*2,L", "0,10,10"},
                                       {"Et|*3tL", "1,0,0,1"},
                                       {"Et*0|(t|)*0tL", "0,1"}})
    EXPECT_EQ(parsed(layout).split.str(), layers) << layout;
}

TEST(LayoutString, PlacesThePredictionLayers) {
  EXPECT_EQ(parsed("Et|tL").predictionLayers, 0);
  EXPECT_EQ(parsed("Et|tmmL").predictionLayers, 2);
  EXPECT_EQ(parsed("Et|tmL").split.predictionStage, std::nullopt);
  EXPECT_EQ(parsed("Et|t|m|L").split.predictionStage, 2);
}

TEST(LayoutString, WarnsOfAStageBeyondItsEnds) {
  Warnings warnings;
  EXPECT_EQ(orAbandon(parseLayoutString("Et|tL|", warnings)).split.str(), "1,1,0");
  EXPECT_EQ(warnings.size(), 1U);
}

TEST(LayoutString, NamesEachMistake) {
  for (const auto &[layout, message] : {std::pair{"", "begin with E"},
                                        {"|", "begin with E"},
                                        {"tE|tL", "begin with E"},
                                        {"Et|t", "end with L"},
                                        {"EtL|tL", "L more than once"},
                                        {"Etx|tL", "cannot be read at 'x|tL'"},
                                        {"Et)|tL", "cannot be read at ')|tL'"},
                                        {"Et*2*2L", "cannot be read at '*2L'"},
                                        {"Et*|tL", "needs a number"},
                                        {"E(t|tL", "does not close"},
                                        {"E(t|)tL", "needs *N"},
                                        {"E((t)*2|)*2L", "group within a group"},
                                        {"Em|tL", "t after an m"},
                                        {"Etm|mL", "several stages"},
                                        {"Etm*99L", "limit"},
                                        {"E(t*9999|)*9999L", "limit"},
                                        {"E()*99999999999999999999999L", "limit"}}) {
    Warnings warnings;
    EXPECT_THAT(verdictOn(parseLayoutString(layout, warnings).takeError()), HasSubstr(message));
  }
}

} // namespace
} // namespace schedc::planner
