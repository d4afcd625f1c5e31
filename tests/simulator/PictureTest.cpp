// Pictures are judged by what stock Graphviz makes of our DOT.

#include "simulator/views/DependencyGraph.h"
#include "tests/simulator/Drawings.h"
#include "tests/support/Process.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/Regex.h"

namespace schedc::test {
namespace {

std::string picture(llvm::StringRef name, llvm::ArrayRef<Track> tracks,
                    const ViewOptions &options = {}, Subject subject = Subject::Timeline) {
  return drawingOf(tracks, options, valueOf(viewFor(name, subject)));
}

uint32_t longestSideOf(const std::string &png) {
  using llvm::support::endian::read32be;
  return std::max(read32be(&png.at(16)), read32be(&png.at(20)));
}

std::string renderWithDot(const std::string &dot) {
  const ScratchFolder folder;
  const Outcome outcome = run({"dot", "-Tsvg", folder.write("picture.dot", dot)});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, Not(HasSubstr("rror")));
  return outcome.out;
}

/// The SVG group of a node, or of an edge such as "0F0&#45;&gt;1F0".
llvm::StringRef groupOf(llvm::StringRef svg, const std::string &title) {
  return svg.split("<title>" + title + "</title>").second.split("</g>").first;
}

Box boxOf(llvm::StringRef svg, const std::string &name) {
  // Graphviz starts at the top right corner, and goes anticlockwise.
  static const llvm::Regex corners(
      R"(points="([-0-9.]+),([-0-9.]+) [-0-9.,]+ ([-0-9.]+),([-0-9.]+) )");
  llvm::SmallVector<llvm::StringRef> found;
  if (!corners.match(groupOf(svg, name), &found))
    throw std::runtime_error("no box for " + name);
  const auto at = [&](int group) { return std::stod(found[group].str()); };
  return {at(3), at(2), at(1) - at(3), at(4) - at(2)};
}

bool isMarked(llvm::StringRef svg, const std::string &from, const std::string &to) {
  return groupOf(svg, from + "&#45;&gt;" + to).contains("#d7191c");
}

TEST(TimelinePicture, IsToScaleWithALaneForEachRank) {
  const Source source = sourceNamed("zbv", {3, 6});
  const std::string costs = R"({"forward": [2, 3, 2, 5, 2, 3], "latency": 0.5})";
  const Timeline timeline = valueOf(timelineOf(source, costsFor(source, costs)));
  for (const std::string &svg : {renderWithDot(picture("a.dot", trackOf(source, costs))),
                                 picture("a.svg", trackOf(source, costs))}) {
    const Box first = boxOf(svg, "0F0");
    const double pitch = boxOf(svg, "1F0").top - first.top;
    const double scale = (boxOf(svg, "5F0").left - first.left) / (2 + 3 + 2 + 5 + 2 + 4 * 0.5);
    EXPECT_GT(pitch, first.height);
    for (int rank = 0; rank < 3; ++rank) {
      for (const auto &[each, time] :
           llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
        if (each.op != Op::Compute)
          continue;
        const Box box = boxOf(svg, each.name());
        EXPECT_NEAR(box.left - first.left, time.start * scale, 1) << each.name();
        EXPECT_NEAR(box.width, time.length() * scale, 1) << each.name();
        EXPECT_NEAR(box.top - first.top, rank * pitch, 0.1) << each.name();
      }
    }
  }
}

TEST(TimelinePicture, StacksTheHalvesOfAnOverlappedCell) {
  const std::string svg =
      picture("a.svg", trackOf(valueOf(readCsv("0F0,(0F1;0B0)OVERLAP_F_B,0B1"))));
  EXPECT_EQ(boxOf(svg, "0F1").left, boxOf(svg, "0B0").left);
  EXPECT_NEAR(boxOf(svg, "0B0").top - boxOf(svg, "0F1").top, boxOf(svg, "0F0").height / 2, 0.1);
}

TEST(TimelinePicture, RendersAsPngEvenIfNothingTakesTime) {
  EXPECT_THAT(
      picture("a.png", trackOf(sourceNamed("1f1b", {2, 2}), R"({"forward": 0, "backward": 0})")),
      StartsWith("\x89PNG"));
}

TEST(TimelinePicture, ShowsHostileNamesAsTheyAre) {
  const std::string program = R"({"format": "schedc-program", "version": 1, "microbatches": 1,
    "rank_of_stage": [0], "ranks": [{"instructions": [{"stream": "compute", "op": "F", "stage": 0,
    "microbatch": 0, "phase": "<script>\"];x[\\N\u001b&lt;\uffff\\"}]}]})";
  const Source source = valueOf(Source::readProgramFile(fileOf("\"<b>\\G&amp;\n\xFF", program)));
  for (const std::string &svg :
       {renderWithDot(picture("a.dot", trackOf(source))), picture("a.svg", trackOf(source))}) {
    EXPECT_THAT(svg, HasSubstr(R"(>&lt;script&gt;&quot;];x[\N?&amp;lt;?\</text>)"));
    EXPECT_THAT(svg, HasSubstr(">&quot;&lt;b&gt;\\G&amp;amp;?\uFFFD: 1 rank"));
  }
}

TEST(TimelinePicture, FitsAPageAtAnySize) {
  for (const auto &[ranks, microbatches] : {std::pair{4, 64}, {64, 256}, {500, 2}}) {
    const Track track = trackOf(sourceNamed("zbv", {ranks, microbatches}));
    const ViewOptions options = {.title = repeated("A long title. ", 40)};
    EXPECT_LT(longestSideOf(picture("a.png", {track, track}, options)), 2100U) << ranks;
    if (ranks != 64) { // It takes long, and 500 shows as much.
      EXPECT_LT(longestSideOf(picture("a.png", track, options, Subject::Dependencies)), 2100U);
    }
  }
}

TEST(TimelinePicture, FoldsTheSteadyStateAndSaysHowToSeeIt) {
  const Track track = trackOf(sourceNamed("1f1b", {2, 200}), R"({"forward": [1, 2]})");
  const std::string svg = picture("a.svg", track);
  EXPECT_NEAR(boxOf(svg, "0F0").width, boxOf(svg, "0F199").width, 0.1);
  EXPECT_EQ(groupOf(svg, "0F100"), "");
  EXPECT_THAT(svg, testing::AllOf(HasSubstr("is folded"), HasSubstr(">0.0% idle<")));
  EXPECT_THAT(groupOf(picture("a.svg", track, {.window = windowSuggestedIn(svg)}), "0F105"),
              HasSubstr("105<"));
  EXPECT_THAT(groupOf(picture("a.svg", track, {.isFull = true}), "0F100"), HasSubstr("100<"));
}

TEST(TimelinePicture, SuggestsFullIfAWindowAloneWouldStillGroupRanks) {
  const Track track = trackOf(sourceNamed("1f1b", {130, 2}));
  const std::string dot = picture("a.dot", track);
  EXPECT_THAT(dot, testing::AllOf(HasSubstr("ranks 128-129"), HasSubstr("--full shows a part")));
  EXPECT_THAT(picture("a.dot", track, {.window = windowSuggestedIn(dot), .isFull = true}),
              HasSubstr("rank 129"));
  // A row of several ranks must not pass off the first one's actions for them all.
  EXPECT_THAT(picture("a.dot", track, {.window = {0, 5}}), HasSubstr("this is a summary"));
}

TEST(TimelinePicture, PutsTwoTracksOnOneAxis) {
  const Source source = sourceNamed("1f1b", {1, 1});
  const std::string dot = picture("a.dot", {trackOf(source), trackOf(source, R"({"forward": 3})")});
  const std::string svg = renderWithDot(dot);
  const std::string second =
      "0F0_" + llvm::StringRef(svg).split(">0F0_").second.split('<').first.str();
  EXPECT_NEAR(boxOf(svg, second).width, 3 * boxOf(svg, "0F0").width, 2);
  EXPECT_GT(boxOf(svg, second).top, boxOf(svg, "0F0").top);
}

TEST(TimelinePicture, MarksThePeaksThatPassTheLimit) {
  Track track = trackOf(sourceNamed("1f1b", {2, 2}), R"({"activation": 1024, "in_bytes": true})");
  track.memoryLimit = 1024;
  EXPECT_THAT(picture("a.svg", track),
              testing::AllOf(HasSubstr(">2 KiB, over<"), HasSubstr(">1 KiB<")));
}

TEST(TimelinePicture, IsLimitedInSizeOnlyInFull) {
  const Track track = trackOf(sourceNamed("1f1b", {5, 5001}));
  EXPECT_THAT(picture("a.dot", track), Not(HasSubstr("--full")));
  EXPECT_THAT([&] { picture("a.dot", track, {.isFull = true}); },
              testing::ThrowsMessage<std::runtime_error>(
                  StartsWith("limit: more than the limit of 50,000 actions in one picture")));
}

TEST(DependencyGraph, KeepsItsEndsAndCountsWhatItFolds) {
  const Track track = trackOf(sourceNamed("1f1b", {1, 100}));
  const std::string svg = picture("a.svg", track, {}, Subject::Dependencies);
  EXPECT_TRUE(isMarked(svg, "0F0", "0B0") && isMarked(svg, "0F99", "0B99"));
  int drawn = 0;
  for (int microbatch = 0; microbatch < 100; ++microbatch)
    for (const char letter : {'F', 'B'})
      drawn += groupOf(svg, text("0{0}{1}", letter, microbatch)).empty() ? 0 : 1;
  EXPECT_THAT(svg, HasSubstr(text("The dots stand for {0} of the 200 nodes", 200 - drawn)));
  EXPECT_NE(groupOf(picture("a.svg", track, {.isFull = true}, Subject::Dependencies), "0F50"), "");
}

TEST(DependencyGraph, MarksTheCriticalPath) {
  const Track track = trackOf(sourceNamed("forward-only", {2, 2}), R"({"forward": [1, 5]})");
  const std::string svg = renderWithDot(picture("a.dot", track, {}, Subject::Dependencies));
  EXPECT_TRUE(isMarked(svg, "0F0", "1F0") && isMarked(svg, "1F0", "1F1"));
  EXPECT_FALSE(isMarked(svg, "0F1", "1F1"));
  EXPECT_NE(groupOf(svg, "0F1&#45;&gt;1F1"), "");
}

TEST(DependencyGraph, MarksADeadlocksCycle) {
  const auto drawn = [](const std::string &csv) {
    const Diagnostic refusal = diagnosticOf(readCsv(csv).takeError());
    return renderWithDot(outputOf([&](llvm::raw_ostream &out) {
      return drawDeadlock(*refusal.deadlock, {}, PictureFormat::Dot, out);
    }));
  };
  const std::string cells = drawn("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1");
  EXPECT_TRUE(isMarked(cells, "0B0", "0F1") && isMarked(cells, "0F1", "1F1") &&
              isMarked(cells, "1F1", "1B0") && isMarked(cells, "1B0", "0B0"));
  EXPECT_FALSE(isMarked(cells, "0F0", "1F0"));

  const std::string transfers = drawn("0F0,0RECV_B0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0");
  EXPECT_TRUE(isMarked(transfers, "0SEND_F0", "1RECV_F0") &&
              isMarked(transfers, "1SEND_B0", "0RECV_B0"));

  std::string longRow;
  for (int microbatch = 0; microbatch < 200; ++microbatch)
    longRow += text(microbatch == 100 ? "0B{0},0F{0}," : "0F{0},0B{0},", microbatch);
  const std::string folded = drawn(longRow);
  EXPECT_TRUE(isMarked(folded, "0B100", "0F100") && isMarked(folded, "0F100", "0B100"));
  EXPECT_EQ(groupOf(folded, "0F0"), "");
}

} // namespace
} // namespace schedc::test
