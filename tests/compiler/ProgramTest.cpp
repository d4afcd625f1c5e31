// Lowering, the proof of its result, and the program file.

#include "compiler/formats/ProgramJson.h"
#include "compiler/lowering/Lower.h"
#include "compiler/timing/Replay.h"
#include "dsl/Library.h"
#include "simulator/Simulate.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

constexpr Collectives allCollectives = {.reduce = true, .shard = true};

Program programOf(const Source &source, Collectives collectives = {},
                  const std::string &costs = "{}") {
  return *valueOf(lower(source, costsFor(source, costs), collectives));
}

std::string jsonOf(const Program &program) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeProgram(program, out);
  return json;
}

std::vector<Instruction>::iterator find(Program &program, int rank, const std::string &name) {
  return std::ranges::find(program.ranks[rank].instructions, name, &Instruction::name);
}

TEST(Lowering, EveryLibraryProgramIsAsFastAsItsSchedule) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    for (const char *json : {"{}", R"({"forward": 2, "backward_input": 3, "latency": 0.5})",
                             R"({"message": 3, "bandwidth": 4, "overlap": 0.75})"}) {
      const Source source = sourceNear(entry.name, 8, 19);
      const Costs costs = costsFor(source, json);
      const Program program = *valueOf(lower(source, costs));
      EXPECT_EQ(figuresOf({program, replay(program, costs)}).makespan(),
                valueOf(simulate(source, costs)).makespan())
          << entry.name.str() << ' ' << json;
      EXPECT_EQ(rowsOf(program.schedule()), rowsOf(*source.schedule()));
    }
  }
}

TEST(Lowering, SlotsAndEventsDoNotGrowWithTheBatch) {
  for (const char *costs : {"{}", R"({"forward": [1, 2, 1, 5], "message": 1, "bandwidth": 2})"}) {
    const Program small = programOf(sourceNamed("1f1b", {4, 16}), {}, costs);
    const Program large = programOf(sourceNamed("1f1b", {4, 512}), {}, costs);
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(large.ranks[rank].slots, small.ranks[rank].slots);
      EXPECT_EQ(large.ranks[rank].events, small.ranks[rank].events);
      EXPECT_LE(large.ranks[rank].slots, 5);
    }
  }
}

TEST(Lowering, ATensorWithinOneRankNeedsNoTransfer) {
  const Program program = programOf(sourceNamed("zbv", {1, 4}));
  EXPECT_FALSE(program.has(Op::Send));
  EXPECT_EQ(program.ranks[0].slots + program.ranks[0].events, 0);
}

TEST(Lowering, KeepsAsManyStagesGatheredAsItIsTold) {
  const Source source = sourceNamed("interleaved-1f1b", {2, 6, 6});
  for (const int wanted : {1, 2, defaultGatheredStages, 6}) {
    const ProvedProgram program = valueOf(
        lowerForRuntime(source, costsFor(source), {allCollectives, Costs::unlimited, wanted}));
    for (const RankProgram &rank : program->ranks) {
      int gathered = 0;
      int most = 0;
      for (const Instruction &each : rank.instructions)
        most = std::max(most, gathered += (each.op == Op::Gather) - (each.op == Op::Release));
      EXPECT_EQ(most, wanted);
      EXPECT_EQ(std::ranges::count(rank.instructions, Op::Reduce, &Instruction::op), 6);
    }
  }
}

/// Calls `tamper` on each instruction of a fresh copy, and proves the copies that it changed.
void expectEveryTamperingRefused(
    llvm::function_ref<bool(Instruction &, const RankProgram &)> tamper) {
  int tried = 0;
  for (const char *name : {"1f1b", "interleaved-zb", "dualpipe-v"}) {
    const Program sound = programOf(sourceNamed(name, {3, 6}), allCollectives);
    for (int rank = 0; rank < sound.shape.ranks; ++rank) {
      for (size_t at = 0; at < sound.ranks[rank].instructions.size(); ++at) {
        Program program = sound;
        if (!tamper(program.ranks[rank].instructions[at], sound.ranks[rank]))
          continue;
        ++tried;
        ASSERT_THAT(verdictOf(proveProgram(std::move(program))), StartsWith("mismatch"))
            << name << ": " << sound.ranks[rank].instructions[at].name();
      }
    }
  }
  EXPECT_GT(tried, 100);
}

// A receive may wait only to be posted late, which is a matter of speed.
TEST(Tampering, EveryOtherWaitIsNeeded) {
  expectEveryTamperingRefused([](Instruction &each, const RankProgram &) {
    return each.op != Op::Receive && std::exchange(each.waits, none) != none;
  });
}

TEST(Tampering, EveryRecordOfATransferIsNeeded) {
  expectEveryTamperingRefused([](Instruction &each, const RankProgram &) {
    return each.isTransfer() && std::exchange(each.records, none) != none;
  });
}

TEST(Tampering, NoWaitOfAReceiveForItsSlotCanGo) {
  Program program = programOf(sourceNamed("forward-only", {2, 8}));
  for (Instruction &each : program.ranks[1].instructions)
    if (each.op == Op::Receive)
      each.waits = none;
  EXPECT_THAT(verdictOf(proveProgram(program)), testing::HasSubstr("and both use one slot"));
}

TEST(Tampering, NoSlotCanBeChanged) {
  for (const auto field : {&Instruction::reads, &Instruction::writes})
    expectEveryTamperingRefused([field](Instruction &each, const RankProgram &rank) {
      if (each.*field == none)
        return false;
      each.*field = (each.*field + 1) % rank.slots;
      return true;
    });
}

TEST(Tampering, TheProofSaysWhatRaces) {
  const Program sound =
      programOf(valueOf(readCsv("0F0,0F1\n1F0,1F1")), {}, R"({"forward": [1, 5]})");
  Program program = sound;
  find(program, 1, "1F0")->waits = none;
  EXPECT_EQ(verdictOf(proveProgram(program)),
            "mismatch 2:1: rank 1: 1F0 (line 2, cell 1) does not wait for 1RECV_F0 (line 2, cell "
            "1) on the other stream, and both use one slot");
  program = sound;
  find(program, 1, "1RECV_F1")->writes = 0;
  EXPECT_EQ(verdictOf(proveProgram(program)),
            "mismatch 2:5: rank 1: 1RECV_F1 (line 2, cell 2) overwrites slot 0 before the tensor "
            "of 1RECV_F0 (line 2, cell 1) is read");
}

TEST(Tampering, OverlappedActionsCannotShareASlot) {
  Program program = programOf(valueOf(readCsv("0F0,0F1,0B0,0B1\n1F0,(1F1;1B0)OVERLAP_F_B,1B1")));
  const int slot = find(program, 1, "1F1")->reads;
  find(program, 1, "1B0")->writes = find(program, 1, "1SEND_B0")->reads = slot;
  EXPECT_THAT(verdictOf(proveProgram(program)),
              HasSubstr(text("writes slot {0} while 1F1 (line 2, cell 2), which it overlaps, reads "
                             "it",
                             slot)));
}

TEST(Tampering, CollectivesCannotMove) {
  const Program sound = programOf(valueOf(readCsv("0F0,0I0,0W0")), allCollectives);
  const auto afterSwapping = [&](const char *first, const char *second) {
    Program program = sound;
    std::iter_swap(find(program, 0, first), find(program, 0, second));
    return verdictOf(proveProgram(program));
  };
  EXPECT_EQ(afterSwapping("0W0", "0REDUCE_GRAD"),
            "malformed 1:9: rank 0: 0REDUCE_GRAD (line 1, cell 3) comes too early: 0W0 (line 1, "
            "cell 3) adds to the gradients after it");
  EXPECT_EQ(afterSwapping("0UNSHARD", "0F0"),
            "malformed 1:1: rank 0: 0F0 (line 1, cell 1) computes "
            "on a resharded stage: it needs an UNSHARD first");
}

TEST(Tampering, TransfersAndCellsAreProvedAgain) {
  const Program sound = programOf(valueOf(readCsv("0F0,0F1\n1F0,1F1")));
  Program program = sound;
  std::iter_swap(find(program, 1, "1RECV_F0"), find(program, 1, "1RECV_F1"));
  EXPECT_THAT(verdictOf(proveProgram(program)), HasSubstr("would get the tensor of 0SEND_F0"));
  program = sound;
  program.ranks[1].instructions.pop_back();
  EXPECT_THAT(verdictOf(proveProgram(program)), HasSubstr("rank 1 never runs 1F1"));
}

TEST(ProgramFile, ReadsBackAndIsWrittenTheSame) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    const std::string json = jsonOf(programOf(sourceNear(entry.name, 3, 7), allCollectives));
    const Source again = valueOf(Source::readProgramFile(fileOf("program.json", json)));
    EXPECT_EQ(jsonOf(*valueOf(lower(again, costsFor(again, R"({"forward": 9})")))), json);
  }
}

TEST(ProgramFile, KeepsItsMemoryWhenItsCollectivesChange) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    SCOPED_TRACE(entry.name.str());
    const Source file = valueOf(Source::readProgramFile(
        fileOf("program.json", jsonOf(programOf(sourceNear(entry.name, 3, 7))))));
    // With slots chosen afresh for so slow a link, it would take more of them.
    const Costs costs = costsFor(file, R"({"message": 5, "bandwidth": 0.1})");
    const std::vector<double> peaks = valueOf(memoryModelOf(file, costs)).peaks();
    const double peak = std::ranges::max(peaks);
    EXPECT_EQ(valueOf(lower(file, costs, allCollectives, peak)).memoryUnder(costs).peaks(), peaks);
    EXPECT_THAT(verdictOf(lower(file, costs, allCollectives, peak - 1)), StartsWith("memory"));
  }
}

TEST(ProgramFile, WhatIsWrongIsRefusedWithItsPlace) {
  const std::string sound = jsonOf(programOf(valueOf(readCsv("0F0\n1F0"))));
  const std::vector<std::array<std::string, 3>> edits = {
      {"schedc-program", "other", R"(syntax 1:1: this is no program: it lacks "format")"},
      {R"("version": 1)", R"("new_key": [], "version": 3)",
       "syntax 3:29: this program is in format version 3, and this schedc reads up to version 2"},
      {R"("version": 1,)", "", R"(syntax 1:1: a program needs a "version")"},
      {"[0, 1]", "[0, 2]", R"(syntax 1:1: "rank_of_stage" names rank 2, but "ranks" lists 2)"},
      {"[0, 1]", "[0, 0]", "malformed 1:1: rank 1 has no stage"},
      {R"("microbatches": 1)", R"("microbatches": 25000000)", "limit 1:1: more than the limit"},
      {R"("slots": 1)", R"("slots": 2000000000)", "syntax 7:5: this rank has more slots or events"},
      {R"("op": "F")", R"("op": "G")", R"(syntax 8:7: unknown "op" 'G')"},
      {R"("compute")", R"("communication")", R"(syntax 8:7: F needs "stream": "compute")"},
      {R"("microbatch": 0,)", "", R"(syntax 8:7: F takes a "stage" and a "microbatch")"},
      {R"("stage": 0)", R"("stage": 5)", "syntax 8:7: 5F0 lies outside the program's 2 ranks"},
      {R"("stage": 0)", R"("stage": 0.5)", "syntax 8:49: expected a whole number from 0 to"},
      {R"("writes": 0)", R"("writes": 1)",
       "syntax 8:7: 0F0 writes number 1, but its rank has only"},
      {R"("writes")", R"("wrytes")", "syntax 8:69: unknown key 'wrytes'; did you mean 'writes'?"},
      {R"("writes")", R"("overlaps_next": true, "writes")", "syntax 8:7: 0F0 cannot overlap what"},
      {R"("writes": 0,)", "", "mismatch 8:7: rank 0: 0F0 (line 8) needs a slot to write"},
  };
  for (const auto &[from, to, verdict] : edits) {
    const std::string json = std::string(sound).replace(sound.find(from), from.size(), to);
    EXPECT_THAT(verdictOf(Source::readProgramFile(fileOf("p.json", json))), StartsWith(verdict));
  }
}

} // namespace
} // namespace schedc::test
