// When a lowered program posts its receives and its sends.

#include "compiler/formats/ProgramJson.h"
#include "compiler/lowering/Lower.h"
#include "compiler/timing/Replay.h"
#include "dsl/Library.h"
#include "simulator/Simulate.h"
#include "tests/support/Schedules.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace schedc::test {
namespace {

/// The most cells beside which any one receive spins, between being posted and meeting its send.
int mostCellsBesideAReceive(const Program &program, const Costs &costs) {
  const ProgramTimes allTimes = replay(program, costs);
  int most = 0;
  for (const auto &[rank, times] : llvm::zip(program.ranks, allTimes)) {
    std::vector<double> recordedAt(rank.events);
    std::set<std::pair<double, double>> cells;
    std::vector<Interval> spins;
    double streamFreeAt = 0;
    for (const auto &[each, time] : llvm::zip(rank.instructions, times)) {
      const double awaited = each.waits == none ? 0 : recordedAt[each.waits];
      if (each.op == Op::Receive)
        spins.push_back({std::max(streamFreeAt, awaited), time.start});
      if (each.isTransfer())
        streamFreeAt = time.end;
      else
        cells.emplace(time.start, time.end);
      if (each.records != none)
        recordedAt[each.records] = time.end;
    }
    for (const Interval spin : spins) {
      const auto overlaps = [&](const auto &cell) {
        return std::max(cell.first, spin.start) < std::min(cell.second, spin.end);
      };
      most = std::max(most, static_cast<int>(llvm::count_if(cells, overlaps)));
    }
  }
  return most;
}

double makespanOf(const Program &program, const Costs &costs) {
  return figuresOf({program, replay(program, costs)}).makespan();
}

/// Expects a rank to issue each F's send before its next compute.
void expectForwardsSentAtOnce(const Program &program) {
  for (const RankProgram &rank : program.ranks) {
    const Instruction *unsent = nullptr;
    for (const Instruction &each : rank.instructions) {
      if (each.op == Op::Send && unsent && each.action() == unsent->action())
        unsent = nullptr;
      if (each.op != Op::Compute)
        continue;
      ASSERT_EQ(unsent, nullptr) << each.name() << " holds up " << unsent->name();
      if (each.action().pass == Pass::Forward && each.writes != none)
        unsent = &each;
    }
  }
}

Source asProgramFile(const Program &program) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeProgram(program, out);
  return valueOf(Source::readProgramFile(fileOf("program.json", json)));
}

/// The names of each rank's sends and receives, in order.
std::vector<std::vector<std::string>> transfersOf(const Program &program) {
  std::vector<std::vector<std::string>> names;
  for (const RankProgram &rank : program.ranks) {
    names.emplace_back();
    for (const Instruction &each : rank.instructions)
      if (each.isTransfer())
        names.back().push_back(each.name());
  }
  return names;
}

TEST(Transfers, OfAProgramFileKeepTheirOrderInARuntimeThatHasNoCosts) {
  const std::vector<RuntimeLowering> runtimes = {
      {},
      {.collectives = {.reduce = true}, .receivesSpin = false},
      {.collectives = {.reduce = true, .shard = true}, .gatheredStages = 2}};
  int reordered = 0;
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    SCOPED_TRACE(entry.name.str());
    const Source schedule = sourceNear(entry.name, 4, 11);
    const Costs costs = costsFor(schedule, R"({"forward": 2.3, "message": 3, "bandwidth": 4})");
    const Costs unknown = costsFor(schedule);
    const Program written = *valueOf(lower(schedule, costs));
    const Source file = asProgramFile(written);
    for (RuntimeLowering how : runtimes) {
      how.collectives.reduce &= !schedule.schedule().isInference();
      const Program program = *valueOf(lowerForRuntime(file, unknown, how));
      EXPECT_EQ(transfersOf(program), transfersOf(written));
      EXPECT_LE(makespanOf(program, costs), makespanOf(written, costs));
    }
    reordered += transfersOf(*valueOf(lower(schedule, unknown))) != transfersOf(written);
  }
  EXPECT_GT(reordered, 5);
}

TEST(Receives, SpinBesideOneCellAtMost) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    for (const char *json : {"{}", R"({"forward": 2, "backward_input": 3, "latency": 0.5})",
                             R"({"message": 3, "bandwidth": 4, "overlap": 0.75})"}) {
      const Source source = sourceNear(entry.name, 8, 19);
      const Costs costs = costsFor(source, json);
      EXPECT_LE(mostCellsBesideAReceive(*valueOf(lower(source, costs)), costs), 1)
          << entry.name.str() << ' ' << json;
    }
  }
}

TEST(Receives, ThatAreWrittenEarlyArePostedWhenDue) {
  const Source source =
      valueOf(readCsv("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0F2,0F3,0B0,0SEND_F2,0SEND_F3,0RECV_B1,"
                      "0B1,0RECV_B2,0B2,0RECV_B3,0B3\n"
                      "1RECV_F0,1RECV_F1,1F0,1B0,1SEND_B0,1RECV_F2,1RECV_F3,1F1,1B1,1SEND_B1,1F2,"
                      "1B2,1SEND_B2,1F3,1B3,1SEND_B3"));
  const Costs costs = costsFor(source);
  const Program program = *valueOf(lower(source, costs));
  EXPECT_GT(mostCellsBesideAReceive(*source.written(), costs), 1);
  EXPECT_EQ(mostCellsBesideAReceive(program, costs), 0);
  EXPECT_EQ(makespanOf(program, costs), valueOf(simulate(source, costs)).makespan());
}

TEST(OverlappedCells, ThatRunInTurnSendAfterEachHalf) {
  const Source source = sourceNamed("dualpipe-v", {4, 16});
  const Costs costs = costsFor(source, R"({"latency": 1})");
  const Program program = *valueOf(lowerForRuntime(source, costs, {}));
  expectForwardsSentAtOnce(program);
  EXPECT_EQ(valueOf(simulate(source, costs)).makespan(), 135);
  EXPECT_EQ(makespanOf(program, costs), 116);
}

TEST(OverlappedCells, OfAProgramFileDoSoWithinItsSlots) {
  const Source schedule = sourceNamed("dualpipe-v", {4, 16});
  const Costs costs = costsFor(schedule, R"({"latency": 1})");
  const ProvedProgram written = valueOf(lower(schedule, costs));
  const Source file = asProgramFile(*written);
  const Program program = *valueOf(lowerForRuntime(file, costs, {}));
  expectForwardsSentAtOnce(program);
  EXPECT_LE(makespanOf(program, costs), makespanOf(*written, costs));
  for (const auto &[rank, original] : llvm::zip(program.ranks, written->ranks))
    EXPECT_EQ(rank.slots, original.slots);
}

TEST(OverlappedCells, FitInTurnWhereverTheyFitTogether) {
  for (const int ranks : {2, 3, 4, 8}) {
    const Source source = sourceNamed("dualpipe-v", {ranks, 20});
    const Costs costs = costsFor(source, R"({"message": 5, "bandwidth": 7, "latency": 1})");
    const double least = std::ranges::max(valueOf(memoryModelOf(source, costs)).peaks());
    EXPECT_THAT(rowsOf(valueOf(lowerForRuntime(source, costs, {.memoryLimit = least}))->schedule()),
                testing::Not(testing::HasSubstr("|")));
  }
}

} // namespace
} // namespace schedc::test
