#include "simulator/views/Terminal.h"
#include "tests/simulator/Drawings.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

namespace schedc::test {
namespace {

std::string inTerminal(llvm::ArrayRef<Track> tracks, const ViewOptions &options = {},
                       TerminalStyle style = {.columns = 80}) {
  return drawingOf(tracks, options, [&](const Scene &scene, llvm::raw_ostream &out) {
    return drawInTerminal(scene, style, out);
  });
}

void expectOnOneScreen(const std::string &drawing, size_t columns) {
  EXPECT_LE(std::ranges::count(drawing, '\n'), 55) << drawing;
  for (const llvm::StringRef line : llvm::split(drawing, '\n'))
    EXPECT_LT(columnsOf(line), columns) << drawing;
}

TEST(Terminal, DrawsEachRankToScale) {
  EXPECT_THAT(inTerminal(trackOf(sourceNamed("1f1b", {2, 2}))),
              HasSubstr("\nrank 0 |F0|F1......|B0   ...|B1   \n"
                        "rank 1 ...|F0|B0   |F1|B1   ......\n"));
}

TEST(Terminal, SharesAnOverlappedCellUnlessItsActionsHaveTheirOwnTimes) {
  Track track = trackOf(valueOf(readCsv("0F0,(0F1;0B0)OVERLAP_F_B,0B1")), R"({"backward": 3})");
  EXPECT_THAT(inTerminal(track), HasSubstr("|F0|F1   &B0   |B1"));
  track.timeline.times[0] = {{0, 1}, {1, 3}, {4, 5}, {5, 6}};
  EXPECT_THAT(inTerminal(track), HasSubstr("|F0|F1   ...&B0|B1"));
}

TEST(Terminal, WrapsWithoutCuttingALabel) {
  const Source source = sourceNamed("zbv", {2, 4});
  for (int columns = 60; columns <= 120; columns += 7) {
    const std::string drawing =
        inTerminal(trackOf(source, R"({"forward": 1.3})"), {}, {.columns = columns});
    for (const Step &step : source.schedule()->steps)
      EXPECT_THAT(drawing, HasSubstr("|" + step.action.str()));
  }
}

TEST(Terminal, ColourAddsOnlyEscapes) {
  const Track track = trackOf(sourceNamed("dualpipe-v", {2, 4}));
  std::string coloured = inTerminal(track, {}, {.hasColour = true});
  const std::string plain = inTerminal(track, {}, {});
  EXPECT_NE(coloured, plain);
  for (const llvm::Regex escape("\033\\[[0-9;]*m"); escape.match(coloured);)
    coloured = escape.sub("", coloured);
  EXPECT_EQ(coloured, plain);
}

TEST(Terminal, FoldsTheSteadyStateAndSaysHowToSeeIt) {
  const Track track = trackOf(sourceNamed("1f1b", {2, 200}), R"({"forward": [1, 2]})");
  const std::string drawing = inTerminal(track);
  for (const char *part : {"|F0", "|B0", "|F199", "|B199", "25.0% idle", " 0.0% idle", "is folded"})
    EXPECT_THAT(drawing, HasSubstr(part));
  EXPECT_THAT(drawing, Not(HasSubstr("|F100")));
  EXPECT_THAT(inTerminal(track, {.window = windowSuggestedIn(drawing)}),
              testing::AllOf(HasSubstr("|F100"), Not(HasSubstr("summary"))));
  EXPECT_THAT(inTerminal(track, {.isFull = true}),
              testing::AllOf(HasSubstr("|F100"), Not(HasSubstr("summary"))));
}

TEST(Terminal, SummarisesManyRanksInGroups) {
  const std::string drawing = inTerminal(trackOf(sourceNamed("gpipe", {64, 64})));
  EXPECT_THAT(drawing,
              testing::ContainsRegex("\nranks 0-1 +.?#{8,}.?\\.{20,}.?#{16,}.? +49.6% idle"));
  EXPECT_THAT(drawing, HasSubstr("\nranks 62-63 ....."));
  EXPECT_THAT(drawing, HasSubstr("this is a summary"));
}

TEST(Terminal, FitsOneScreenWhateverTheCosts) {
  for (const char *costs :
       {"{}", R"({"forward": 1e-30, "backward": 1e30})", R"({"forward": 0, "backward": 0})",
        R"({"latency": 1e9})", R"({"gather": 1, "reduce": 2, "in_seconds": true})"})
    for (const auto &[ranks, microbatches] : {std::pair{3, 1}, {3, 12}, {3, 5000}, {200, 2}})
      expectOnOneScreen(inTerminal(trackOf(sourceNamed("zbv", {ranks, microbatches}), costs), {},
                                   {.columns = 60}),
                        60);
}

TEST(Terminal, SurvivesAStepThatIsAllOneMicrobatch) {
  const Track track =
      trackOf(sourceNamed("1f1b", {1, 41}),
              "{\"time_scale\": [" + repeated("1,", 20) + "1e50" + repeated(",1", 20) + "]}");
  expectOnOneScreen(inTerminal(track), 80);
  EXPECT_THAT(inTerminal(track, {.isFull = true}), HasSubstr("too short for their labels"));
}

TEST(Terminal, KeepsATitleAsText) {
  const std::string drawing = inTerminal(trackOf(sourceNamed("1f1b", {2, 2})),
                                         {.title = "\033[2J\n" + repeated("\u754C", 100)});
  EXPECT_THAT(drawing, StartsWith("?[2J?\u754C"));
  expectOnOneScreen(drawing, 80);
}

} // namespace
} // namespace schedc::test
