// Pictures are judged by what stock Graphviz makes of our DOT.

#include "simulator/views/DependencyGraph.h"
#include "simulator/views/TimelinePicture.h"
#include "tests/support/Process.h"
#include "tests/support/Schedules.h"

#include "llvm/Support/Regex.h"

namespace schedc::test {
namespace {

std::string timelinePicture(const Source &source, PictureFormat format,
                            const std::string &json = "{}") {
  const Costs costs = costsFor(source, json);
  return outputOf([&](llvm::raw_ostream &out) {
    return drawTimeline(valueOf(timelineOf(source, costs)), valueOf(simulate(source, costs)),
                        format, out);
  });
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
  for (const std::string &svg : {renderWithDot(timelinePicture(source, PictureFormat::Dot, costs)),
                                 timelinePicture(source, PictureFormat::Svg, costs)}) {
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
      timelinePicture(valueOf(readCsv("0F0,(0F1;0B0)OVERLAP_F_B,0B1")), PictureFormat::Svg);
  EXPECT_EQ(boxOf(svg, "0F1").left, boxOf(svg, "0B0").left);
  EXPECT_NEAR(boxOf(svg, "0B0").top - boxOf(svg, "0F1").top, boxOf(svg, "0F0").height / 2, 0.1);
}

TEST(TimelinePicture, RendersAsPngEvenIfNothingTakesTime) {
  EXPECT_THAT(timelinePicture(sourceNamed("1f1b", {2, 2}), PictureFormat::Png,
                              R"({"forward": 0, "backward": 0})"),
              StartsWith("\x89PNG"));
}

TEST(TimelinePicture, ShowsHostileNamesAsTheyAre) {
  const std::string program = R"({"format": "schedc-program", "version": 1, "microbatches": 1,
    "rank_of_stage": [0], "ranks": [{"instructions": [{"stream": "compute", "op": "F", "stage": 0,
    "microbatch": 0, "phase": "<script>\"];x[\\N\u001b&lt;\uffff\\"}]}]})";
  const Source source = valueOf(Source::readProgramFile(fileOf("\"<b>\\G&amp;\n\xFF", program)));
  for (const std::string &svg : {renderWithDot(timelinePicture(source, PictureFormat::Dot)),
                                 timelinePicture(source, PictureFormat::Svg)}) {
    EXPECT_THAT(svg, HasSubstr(R"(>&lt;script&gt;&quot;];x[\N?&amp;lt;?\</text>)"));
    EXPECT_THAT(svg, HasSubstr(">&quot;&lt;b&gt;\\G&amp;amp;?\uFFFD: 1 rank"));
  }
}

TEST(TimelinePicture, IsLimitedInSize) {
  EXPECT_EQ(verdictOf(checkDrawable(*sourceNamed("1f1b", {5, 5000}).schedule())), "ok");
  EXPECT_THAT(verdictOf(checkDrawable(*sourceNamed("1f1b", {5, 5001}).schedule())),
              StartsWith("limit: more than the limit of 50,000 actions in one picture"));
}

TEST(DependencyGraph, MarksTheCriticalPath) {
  const Source source = sourceNamed("forward-only", {2, 2});
  const Timeline timeline = valueOf(timelineOf(source, costsFor(source, R"({"forward": [1, 5]})")));
  const std::string svg = renderWithDot(outputOf([&](llvm::raw_ostream &out) {
    return drawDependencies(source.schedule(), timeline, PictureFormat::Dot, out);
  }));
  EXPECT_TRUE(isMarked(svg, "0F0", "1F0") && isMarked(svg, "1F0", "1F1"));
  EXPECT_FALSE(isMarked(svg, "0F1", "1F1"));
  EXPECT_NE(groupOf(svg, "0F1&#45;&gt;1F1"), "");
}

TEST(DependencyGraph, MarksADeadlocksCycle) {
  const auto drawn = [](const std::string &csv) {
    const Diagnostic refusal = diagnosticOf(readCsv(csv).takeError());
    return renderWithDot(outputOf([&](llvm::raw_ostream &out) {
      return drawDeadlock(*refusal.deadlock, PictureFormat::Dot, out);
    }));
  };
  const std::string cells = drawn("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1");
  EXPECT_TRUE(isMarked(cells, "0B0", "0F1") && isMarked(cells, "0F1", "1F1") &&
              isMarked(cells, "1F1", "1B0") && isMarked(cells, "1B0", "0B0"));
  EXPECT_FALSE(isMarked(cells, "0F0", "1F0"));

  const std::string transfers = drawn("0F0,0RECV_B0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0");
  EXPECT_TRUE(isMarked(transfers, "0SEND_F0", "1RECV_F0") &&
              isMarked(transfers, "1SEND_B0", "0RECV_B0"));
}

} // namespace
} // namespace schedc::test
