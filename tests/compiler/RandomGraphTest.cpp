// Random graphs, copies, slices and recipes, whole and mutated, against the judge.

#include "compiler/formats/ProgramJson.h"
#include "compiler/lowering/Lower.h"
#include "compiler/proof/ProveTransfers.h"
#include "compiler/proof/WaitCycle.h"
#include "compiler/timing/Replay.h"
#include "dsl/Squeeze.h"
#include "simulator/CriticalPath.h"
#include "tests/compiler/RandomGraphs.h"

namespace schedc::test {
namespace {

using reference::GraphJudge;

reference::Item itemOf(Action action) {
  return {action.stage, {letterOf(action.pass)}, action.microbatch};
}

reference::Listing listingOf(const Program &program) {
  reference::Listing listing;
  for (const RankProgram &rank : program.ranks) {
    auto &list = listing.emplace_back();
    bool continuesCell = false;
    for (const Instruction &instruction : rank.instructions) {
      if (!std::exchange(continuesCell, instruction.step.joinsNext))
        list.emplace_back();
      if (instruction.isTransfer())
        list.back().second = {instruction.op == Op::Send, itemOf(instruction.message().producer),
                              instruction.message().consumer.stage};
      else
        list.back().first.push_back(itemOf(instruction.action()));
    }
  }
  return listing;
}

/// Holds the checker's answer to the judge's, and returns the name of the case.
std::string compareVerdicts(const Sample &sample) {
  const GraphJudge judge(sample.graph);
  llvm::Expected<Source> source = sample.read();
  const Diagnostic refusal =
      source ? Diagnostic{Code::Usage, "it was accepted"} : diagnosticOf(source.takeError());
  SCOPED_TRACE(sample.graph.script() + summaryOf(refusal));
  if (!judge.isWellFormed()) {
    EXPECT_EQ(refusal.code, Code::Malformed);
    return "malformed";
  }
  const int shortest = judge.shortestCycle();
  EXPECT_EQ(refusal.code, shortest == 0 ? Code::Usage : Code::Deadlock);
  if (!refusal.deadlock)
    return "sound";
  EXPECT_EQ(std::ssize(refusal.deadlock->cycle), shortest);
  for (const auto &[waiter, awaited] : refusal.deadlock->cycle)
    EXPECT_THAT(judge.needsOf(itemOf(waiter.action())),
                testing::Contains(itemOf(awaited.action())));
  return shortest == 1 ? "cycle within a rank" : "cycle across ranks";
}

TEST(GraphMutation, VerdictsAndCyclesMatchTheJudge) {
  std::map<std::string, int> cases;
  for (unsigned seed = 0; seed < 1200 && !HasFailure(); ++seed) {
    Sample sample(seed);
    for (int edits = 1 + sample.generator.below(2); edits > 0; --edits)
      mutate(sample.generator, sample.graph);
    ++cases[compareVerdicts(sample)];
  }
  for (const char *name : {"sound", "malformed", "cycle within a rank", "cycle across ranks"})
    EXPECT_GE(cases[name], 10) << name;
}

TEST(GraphMutation, AMovedTransferIsRefusedJustWhereTheJudgeGetsStuck) {
  std::map<bool, int> cases;
  for (unsigned seed = 0; seed < 500; ++seed) {
    Sample sample(seed);
    const Source source = valueOf(sample.read());
    const GraphJudge judge(sample.graph);
    Program program = *valueOf(lower(source, costsFor(source)));
    ASSERT_TRUE(judge.finishes(listingOf(program))) << sample.graph.script();

    std::vector<Instruction> &list = program.ranks[0].instructions;
    const int index = list.size() < 2 ? 0 : sample.generator.below(list.size() - 1);
    if (list.size() < 2 || !list[index].isTransfer() || list[index + 1].step.joinsNext)
      continue;
    std::swap(list[index], list[index + 1]);
    const bool finishes = judge.finishes(listingOf(program));
    ASSERT_EQ(verdictOf(proveTransfers(program)) == "ok", finishes) << sample.graph.script();
    ++cases[finishes];
  }
  EXPECT_GE(std::min(cases[true], cases[false]), 20);
}

TEST(RandomGraph, TakesTheTimeAndTheMemoryThatTheJudgeSays) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    Sample sample(seed);
    SCOPED_TRACE(sample.graph.script());
    const reference::Prices prices = randomPrices(sample.generator, sample.graph);
    const Figures figures = valueOf(simulate(valueOf(sample.read()), costsOf(prices)));
    const GraphJudge judge(sample.graph);
    ASSERT_EQ(figures.makespan(), judge.makespan(prices));
    for (const auto &[rank, peaks] : llvm::zip_equal(figures.ranks, judge.peaks(prices)))
      ASSERT_EQ(std::pair(rank.peakMemory, rank.peakHostMemory), peaks);
  }
}

TEST(RandomGraph, LowersToAProgramThatIsAsFastAndReadsBack) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    Sample sample(seed);
    SCOPED_TRACE(sample.graph.script());
    const Source source = valueOf(sample.read());
    Costs costs = costsOf(randomPrices(sample.generator, sample.graph));
    costs.bandwidth = seed % 2 == 0 ? Costs::unlimited : 2;
    for (StageCosts &stage : costs.stages) {
      stage.message = sample.generator.below(3);
      stage.gathered = stage.gather = seed % 3 == 0 ? sample.generator.below(3) : 0;
      stage.reduce = seed % 5 == 0 ? sample.generator.below(3) : 0;
    }
    const Figures figures = valueOf(simulate(source, costs));
    const ProvedProgram program = valueOf(lower(source, costs));
    ASSERT_EQ(figuresOf({*program, replay(*program, costs)}).makespan(), figures.makespan());
    ASSERT_EQ(std::ranges::max(program.memoryUnder(costs).peaks()), figures.peakMemory());

    std::string json;
    llvm::raw_string_ostream out(json);
    writeProgram(*program, out);
    const Source again = valueOf(Source::readProgramFile(fileOf("again.json", json)));
    ASSERT_EQ(again.shape(), source.shape());
    ASSERT_EQ(fingerprintOf(*again.written()), fingerprintOf(*program));
    ASSERT_EQ(valueOf(simulate(again, costs)).makespan(), figures.makespan());
    for (const Source *from : {&source, &again})
      valueOf(lowerForRuntime(*from, costs,
                              {{true, true},
                               Costs::unlimited,
                               2,
                               seed % 3 == 0,
                               seed % 4 == 0 ? Cells::Whole : Cells::Split}));
  }
}

TEST(RandomGraph, NoSlotOfAnyEdgeCanBeChanged) {
  int tried = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Source source = valueOf(Sample(seed).read());
    const Program sound = *valueOf(lower(source, costsFor(source)));
    const RankProgram &rank = sound.ranks[0];
    for (size_t list = 0; list < rank.slotLists.size(); ++list) {
      Program program = sound;
      std::ranges::reverse(program.ranks[0].slotLists[list]);
      ASSERT_THAT(verdictOf(proveProgram(program)), StartsWith("mismatch"));
      program.ranks[0].slotLists[list].pop_back();
      ASSERT_THAT(verdictOf(proveProgram(program)), HasSubstr(" slots to "));
      ++tried;
    }
  }
  EXPECT_GT(tried, 30);
}

TEST(RandomGraph, HasACriticalPathWithNoGap) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Sample sample(seed);
    const Source source = valueOf(sample.read());
    Costs costs = costsOf(randomPrices(sample.generator, sample.graph));
    costs.latency = 0;
    const Timeline timeline = valueOf(timelineOf(source, costs));
    ActionTable<Interval> timeOf(source.shape(), {});
    for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times))
      for (const auto &[instruction, time] : llvm::zip(rank.instructions, times))
        if (instruction.op == Op::Compute)
          timeOf[instruction.action()] = time;
    double now = 0;
    for (const Action action : criticalPath(timeline)) {
      ASSERT_EQ(timeOf[action].start, now) << action.str() << sample.graph.script();
      now = timeOf[action].end;
    }
    ASSERT_EQ(now, figuresOf(timeline).makespan());
  }
}

TEST(RandomGraph, SqueezesToASoundScheduleInNoMoreMemory) {
  int tried = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Source source = valueOf(Sample(seed).read());
    if (llvm::any_of(source.schedule()->steps, [](const Step &step) { return step.joinsNext; }))
      continue;
    const Source squeezed(valueOf(dsl::squeeze(source.schedule(), {})));
    const Costs costs = costsFor(source);
    ASSERT_LE(valueOf(simulate(squeezed, costs)).peakMemory(),
              valueOf(simulate(source, costs)).peakMemory());
    ++tried;
  }
  EXPECT_GT(tried, 100);
}

} // namespace
} // namespace schedc::test
