// Seeded random schedules, whole and mutated, against a judge that shares no code with schedc.

#include "compiler/formats/ProgramJson.h"
#include "compiler/lowering/Lower.h"
#include "compiler/proof/WaitCycle.h"
#include "compiler/timing/Replay.h"
#include "simulator/Simulate.h"
#include "tests/compiler/reference/Generate.h"
#include "tests/compiler/reference/Judge.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

using reference::Ending;
using reference::Generator;
using reference::Judge;
using reference::Transfers;

bool alwaysFinishes(const Judge &judge, Transfers transfers) {
  return judge.endings(transfers) == std::set{Ending::Finished};
}

void expectShortestCycle(const Judge &judge, const Diagnostic &refusal) {
  ASSERT_EQ(refusal.code, Code::Deadlock);
  std::vector<std::pair<std::string, std::string>> waits;
  for (const Wait &wait : refusal.deadlock->cycle)
    waits.emplace_back(wait.waiter.name(), wait.awaited.name());
  EXPECT_TRUE(judge.isCycle(waits));
  EXPECT_EQ(std::ssize(waits), judge.shortestCycle());
}

/// Holds the checker's answer to the judge's, and returns the name of the case.
std::string compareVerdicts(const reference::Rows &rows) {
  const Judge judge(rows);
  llvm::Expected<Source> source = readCsv(csvOf(rows));
  const bool isAccepted = static_cast<bool>(source);
  const Diagnostic refusal =
      isAccepted ? Diagnostic{Code::Usage, "it was accepted"} : diagnosticOf(source.takeError());
  SCOPED_TRACE(csvOf(rows) + summaryOf(refusal));

  if (!judge.isWellFormed()) {
    EXPECT_EQ(refusal.code, Code::Malformed);
    return "malformed";
  }
  if (!alwaysFinishes(judge, Transfers::Implied)) {
    expectShortestCycle(judge, refusal);
    return judge.shortestCycle() == 1 ? "cycle within a rank" : "cycle across ranks";
  }
  if (!judge.hasTransfers() || alwaysFinishes(judge, Transfers::Unbuffered)) {
    EXPECT_TRUE(isAccepted);
    return "sound";
  }
  EXPECT_THAT(refusal.fullMessage(), HasSubstr("repairs this"));
  if (!judge.isPaired()) {
    // It may deadlock as well, and then either code is right.
    EXPECT_TRUE(refusal.code == Code::Mismatch ||
                (refusal.code == Code::Deadlock &&
                 judge.endings(Transfers::Unbuffered).contains(Ending::Stuck)));
    return "mismatch";
  }
  EXPECT_EQ(refusal.code, Code::Deadlock);
  const bool bufferingHides = alwaysFinishes(judge, Transfers::Buffered);
  EXPECT_EQ(llvm::StringRef(refusal.fullMessage()).contains("only buffering"), bufferingHides);
  return bufferingHides ? "deadlock without buffering" : "deadlock of transfers";
}

/// How often each case came up.
std::map<std::string, int> judgeMutants(unsigned count, int mostRanks, bool writesTransfers) {
  std::map<std::string, int> cases;
  for (unsigned seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    Generator generator(seed);
    reference::Rows rows = generator.soundSchedule(mostRanks, 3, writesTransfers);
    for (int edits = 1 + generator.below(2); edits > 0; --edits)
      generator.mutate(rows);
    ++cases[compareVerdicts(rows)];
  }
  return cases;
}

TEST(Mutation, ComputeOnlyVerdictsMatchASearchOfAllInterleavings) {
  std::map<std::string, int> cases = judgeMutants(2000, 4, /*writesTransfers=*/false);
  for (const char *each : {"sound", "malformed", "cycle within a rank", "cycle across ranks"})
    EXPECT_GE(cases[each], 30) << each;
}

TEST(Mutation, WrittenOutVerdictsMatchASearchOfAllInterleavings) {
  std::map<std::string, int> cases = judgeMutants(3000, 3, /*writesTransfers=*/true);
  for (const char *each :
       {"sound", "malformed", "mismatch", "deadlock of transfers", "deadlock without buffering"})
    EXPECT_GE(cases[each], 30) << each;
}

/// Rows that are each in order by themselves have many cycles at once, which one edit rarely makes.
TEST(Mutation, TheCycleShownIsAShortestOneAmongMany) {
  constexpr int ranks = 5;
  constexpr int microbatches = 3;
  std::map<std::string, int> cases;
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    Generator generator(seed);
    reference::Rows rows(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<std::string> left(microbatches, "BF");
      while (std::ssize(rows[rank]) < 2 * microbatches) {
        const int microbatch = generator.below(microbatches);
        if (left[microbatch].empty())
          continue;
        rows[rank].push_back({{rank, {left[microbatch].back()}, microbatch}});
        left[microbatch].pop_back();
      }
    }
    ++cases[compareVerdicts(rows)];
  }
  EXPECT_GE(cases["cycle across ranks"], 300);
}

/// In quarters, zero included, so that sums are exact and ties are common.
Costs randomCosts(Generator &generator, int stages) {
  const auto quarters = [&] { return generator.below(13) / 4.0; };
  Costs costs(stages);
  for (StageCosts &stage : costs.stages)
    stage = {quarters(), quarters(), quarters(), quarters(), quarters()};
  costs.overlap = quarters();
  costs.latency = quarters();
  return costs;
}

double makespanOf(const Program &program, const Costs &costs) {
  return figuresOf({program, replay(program, costs)}).makespan();
}

TEST(RandomSchedule, TakesAsLongAsTheJudgeSays) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Generator generator(seed);
    const reference::Rows rows = generator.soundSchedule(5, 5, /*writesTransfers=*/seed % 2 == 0);
    const Source source = valueOf(readCsv(csvOf(rows)));
    const Costs costs = randomCosts(generator, source.shape().stages());
    std::vector<std::map<std::string, double>> times;
    times.reserve(costs.stages.size());
    for (const StageCosts &stage : costs.stages)
      times.push_back({{"F", stage.forward},
                       {"B", stage.backward},
                       {"I", stage.backwardInput},
                       {"W", stage.backwardWeight}});
    ASSERT_EQ(valueOf(simulate(source, costs)).makespan(),
              Judge(rows).makespan(times, costs.overlap, costs.latency))
        << csvOf(rows);
  }
}

TEST(RandomSchedule, LowersToAProgramThatIsAsFastAndReadsBack) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Generator generator(seed);
    const std::string csv = csvOf(generator.soundSchedule(5, 6, /*writesTransfers=*/false));
    SCOPED_TRACE(csv);
    const Source source = valueOf(readCsv(csv));
    Costs costs = randomCosts(generator, source.shape().stages());
    costs.bandwidth = seed % 2 == 0 ? Costs::unlimited : 2;
    const ProvedProgram program = valueOf(lower(source, costs));
    ASSERT_EQ(makespanOf(*program, costs), valueOf(simulate(source, costs)).makespan());

    const ProvedProgram sharded = valueOf(lower(source, costs, Collectives{true, true}));
    std::string json;
    llvm::raw_string_ostream out(json);
    writeProgram(*sharded, out);
    ASSERT_EQ(fingerprintOf(valueOf(readProgram(fileOf("again.json", json)))),
              fingerprintOf(*sharded));
  }
}

TEST(RandomSchedule, WithWrittenTransfersLowersAsFastAndSplitsItsCells) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Generator generator(seed);
    const std::string csv = csvOf(generator.soundSchedule(5, 6, /*writesTransfers=*/true));
    SCOPED_TRACE(csv);
    const Source source = valueOf(readCsv(csv));
    if (!source.written()) // No tensor leaves its rank.
      continue;
    Costs costs = randomCosts(generator, source.shape().stages());
    costs.bandwidth = seed % 2 == 0 ? Costs::unlimited : 2;
    ASSERT_EQ(makespanOf(*valueOf(lower(source, costs)), costs),
              makespanOf(*source.written(), costs));
    valueOf(lowerForRuntime(source, costs, {{true, true}, Costs::unlimited, 1, seed % 3 == 0}));
  }
}

TEST(RandomSchedule, LoweredTransfersSatisfyTheJudge) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Generator generator(seed);
    const Source source = valueOf(readCsv(csvOf(generator.soundSchedule(3, 3, false))));
    const ProvedProgram program =
        valueOf(lower(source, randomCosts(generator, source.shape().stages())));
    reference::Rows rows;
    for (const RankProgram &rank : program->ranks) {
      std::vector<reference::Cell> &row = rows.emplace_back();
      bool continuesCell = false;
      for (const Instruction &each : rank.instructions) {
        if (!std::exchange(continuesCell, each.step.joinsNext))
          row.emplace_back();
        row.back().push_back({each.action().stage, each.kind().str(), each.action().microbatch});
      }
    }
    ASSERT_TRUE(alwaysFinishes(Judge(rows), Transfers::Unbuffered)) << csvOf(rows);
  }
}

} // namespace
} // namespace schedc::test
