// The library against the formulas that its schedules were published with.

#include "dsl/Library.h"
#include "dsl/Parse.h"
#include "simulator/Simulate.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

Figures figuresFor(const char *name, const dsl::Arguments &shape, const std::string &costs = "{}") {
  const Source source = sourceNamed(name, shape);
  return valueOf(simulate(source, costsFor(source, costs)));
}

/// The time that a rank loses within its own span, which is what the papers call the bubble.
double idleTime(const Figures &figures) { return figures.span() - figures.ranks.front().busy; }

TEST(Library, HasEveryPublishedSchedule) {
  std::vector<std::string> names;
  for (const dsl::LibraryEntry &entry : dsl::library())
    names.push_back(entry.name.str());
  EXPECT_THAT(names, testing::UnorderedElementsAre(
                         "1f1b", "chimera", "dualpipe", "dualpipe-v", "eager-1f1b", "forward-only",
                         "gpipe", "interleaved-1f1b", "interleaved-zb", "looped-bfs",
                         "pipe-offload", "seq-1f1b", "v-half", "v-min", "zb-h1", "zb-h2", "zbv"));
}

TEST(Library, EachFileIsShortAndPutsEveryActionInAPhase) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    SCOPED_TRACE(entry.name.str());
    EXPECT_LT(entry.text.count('\n'), 45U);
    EXPECT_TRUE(entry.text.starts_with("# ") && entry.summary().ends_with("."));
    const Source source = sourceNamed(entry.name, {4, 12});
    for (const Step &step : source.schedule()->steps)
      ASSERT_NE(step.phase, 0);
  }
}

TEST(Library, IsSoundAtEverySmallShape) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    const dsl::Script script = valueOf(dsl::parse(entry.file()));
    const int fewestChunks = script.placement == Placement::V ? 2 : 1;
    const int mostChunks = script.placement == Placement::Loop ? 4 : fewestChunks;
    for (int chunks = fewestChunks; chunks <= mostChunks; ++chunks) {
      for (int ranks = 1; ranks <= 12; ++ranks) {
        for (int microbatches = 1; microbatches <= 3 * ranks + 2; ++microbatches) {
          const std::string verdict = verdictOf(runScript(script, {ranks, microbatches, chunks}));
          const bool mayRefuse =
              script.version == 2 && (ranks % 2 + microbatches % 2 > 0 || microbatches < 2 * ranks);
          ASSERT_TRUE(verdict == "ok" || (mayRefuse && verdict.starts_with("usage"))) << text(
              "{0} -p {1} -m {2} -v {3}: {4}", entry.name, ranks, microbatches, chunks, verdict);
        }
      }
    }
  }
}

TEST(Library, PipeOffloadIsSoundForAnyCopyTime) {
  for (int copy = 0; copy <= 16; ++copy)
    EXPECT_EQ(verdictOf(runScript(valueOf(dsl::parse(valueOf(openSource("pipe-offload")))),
                                  {3, 5, 3, {{"copy", copy}}})),
              "ok");
}

TEST(Library, OneForwardOneBackwardIsAsMegatronRunsIt) {
  EXPECT_EQ(rowsOf(*sourceNamed("1f1b", {3, 3}).schedule()),
            "0F0 0F1 0F2 0B0 0B1 0B2 / 1F0 1F1 1B0 1F2 1B1 1B2 / 2F0 2B0 2F1 2B1 2F2 2B2");
}

TEST(Library, VHalfAndVMinIdleAsLongAsTheirAuthorsGenerator) {
  const auto idleSlots = [](const char *name, int ranks) {
    return idleTime(figuresFor(name, {ranks, 2 * ranks}));
  };
  EXPECT_THAT((std::array{idleSlots("v-half", 4), idleSlots("v-half", 6), idleSlots("v-half", 8)}),
              ElementsAre(5, 11, 17));
  EXPECT_THAT((std::array{idleSlots("v-min", 4), idleSlots("v-min", 6), idleSlots("v-min", 8)}),
              ElementsAre(11, 17, 27));
}

/// The names are the papers': p ranks, m microbatches, and the times of the passes.
class ClosedForm : public testing::TestWithParam<int> {
protected:
  const int p = GetParam();
  const int m = 3 * p;
  const double f = 7;
  const double i = 8;
  const double w = 5;
  const std::string costs = R"({"forward": 7, "backward_input": 8, "backward_weight": 5})";
};

TEST_P(ClosedForm, GPipeAndOneForwardOneBackward) {
  for (int count = 1; count <= m; ++count) {
    const Figures gpipe = figuresFor("gpipe", {p, count}, costs);
    const Figures alternating = figuresFor("1f1b", {p, count}, costs);
    EXPECT_EQ(gpipe.makespan(), (count + p - 1) * (f + i + w));
    EXPECT_EQ(alternating.makespan(), gpipe.makespan());
    for (int rank = 0; rank < p; ++rank) {
      EXPECT_EQ(gpipe.ranks[rank].peakMemory, count);
      EXPECT_EQ(alternating.ranks[rank].peakMemory, std::min(p - rank, count));
    }
  }
}

TEST_P(ClosedForm, ForwardOnly) {
  const Figures figures = figuresFor("forward-only", {p, m}, costs);
  EXPECT_EQ(figures.makespan(), (m + p - 1) * f);
  EXPECT_EQ(figures.peakMemory(), 0);
}

TEST_P(ClosedForm, Looped) {
  for (const int v : {2, 3}) {
    const Figures interleaved = figuresFor("interleaved-1f1b", {p, m, v}, costs);
    const Figures breadthFirst = figuresFor("looped-bfs", {p, m, v}, costs);
    EXPECT_EQ(interleaved.makespan(), (m * v + p - 1) * (f + i + w));
    EXPECT_EQ(interleaved.peakMemory(), 2 * (p - 1) + (v - 1) * p + 1);
    EXPECT_EQ(breadthFirst.makespan(), interleaved.makespan());
    EXPECT_EQ(breadthFirst.peakMemory(), m * v);
    const Figures split = figuresFor("interleaved-zb", {p, m, v});
    EXPECT_EQ(idleTime(split), p - 1);
    EXPECT_EQ(split.peakMemory(), p * v);
  }
}

TEST_P(ClosedForm, ZeroBubble) {
  const Figures h1 = figuresFor("zb-h1", {p, m}, costs);
  EXPECT_EQ(idleTime(h1), (p - 1) * (f + i - w));
  EXPECT_EQ(h1.peakMemory(), p);
  const Figures h2 = figuresFor("zb-h2", {p, m}, costs);
  EXPECT_EQ(idleTime(h2), (p - 1) * (f + i - 2 * w));
  EXPECT_EQ(h2.peakMemory(), 2 * p - 1);
}

TEST_P(ClosedForm, VShaped) {
  const std::string halfStages = R"({"activation": 0.5})";
  const Figures zbv = figuresFor("zbv", {p, m}, halfStages);
  EXPECT_EQ(idleTime(zbv), 0);
  EXPECT_EQ(zbv.makespan(), 6 * m + p - 1);
  EXPECT_EQ(zbv.peakMemory(), p);
  EXPECT_EQ(zbv.messages, 2 * figuresFor("1f1b", {p, m}).messages);
  EXPECT_EQ(figuresFor("v-half", {p, m}, halfStages).peakMemory(), (p + 2) / 2);
  EXPECT_EQ(figuresFor("v-min", {p, m}, halfStages).peakMemory(), (p + 4) / 3);
}

TEST_P(ClosedForm, DualPipeV) {
  // F and B together take 3, or 2.25 when they overlap.
  EXPECT_EQ(idleTime(figuresFor("dualpipe-v", {p, m})), (p - 1) * (3 + 2 - 3 * 1));
  EXPECT_EQ(figuresFor("dualpipe-v", {p, m}).peakMemory(), 2 * p + 1);
  const Figures overlapping = figuresFor("dualpipe-v", {p, m}, R"({"overlap": 0.75})");
  double mostIdle = 0;
  for (const RankFigures &rank : overlapping.ranks)
    mostIdle = std::max(mostIdle, rank.idleWithin(overlapping.makespan()));
  EXPECT_EQ(mostIdle, (p - 1) * (2.25 + 2 - 3 * 1));
}

TEST_P(ClosedForm, BothWays) {
  const int even = 2 * p;
  const Figures dual = figuresFor("dualpipe", {even, 3 * even});
  EXPECT_EQ(idleTime(dual), (p - 1) * (3 + 2 - 3 * 1));
  EXPECT_EQ(dual.peakMemory(), even + 1);
  for (const int waves : {1, 3}) {
    const Figures chimera = figuresFor("chimera", {even, waves * even}, R"({"backward": 1})");
    EXPECT_EQ(idleTime(chimera), even - 2);
    EXPECT_EQ(chimera.ranks[0].peakMemory, p + 1);
    EXPECT_EQ(chimera.peakMemory(), even);
  }
}

TEST_P(ClosedForm, SlicedAndEager) {
  for (const int n : {1, 2, 5}) {
    const Figures sliced = figuresFor("seq-1f1b", {p, m * n, 1, {{"slices", n}}}, costs);
    EXPECT_EQ(idleTime(sliced), (p - 1) * (f + i + w));
    EXPECT_EQ(sliced.peakMemory(), p - 1 + n);
  }
  const Figures eager = figuresFor("eager-1f1b", {p, m}, costs);
  EXPECT_EQ(idleTime(eager), (p - 1) * (f + i + w));
  EXPECT_EQ(eager.peakMemory(), 2 * p - 1);
}

INSTANTIATE_TEST_SUITE_P(Ranks, ClosedForm, testing::Values(2, 3, 4, 7, 12),
                         testing::PrintToStringParamName());

} // namespace
} // namespace schedc::test
