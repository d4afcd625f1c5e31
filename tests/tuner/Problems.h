// Problems and checks that the tuner's tests share.
#pragma once

#include "compiler/formats/CostsJson.h"
#include "tests/compiler/RandomGraphs.h"
#include "tests/support/Files.h"
#include "tools/bench/tune/Cases.h"
#include "tuner/Starts.h"
#include "tuner/search/Random.h"

#include <gmock/gmock.h>

namespace schedc::test {

/// `costs` is the text of a costs file.
inline TuningProblem problemOf(Placement placement, int ranks, int microbatches,
                               const std::string &costs = "{}",
                               double memoryLimit = Costs::unlimited) {
  const int chunks = placement == Placement::Linear ? 1 : 2;
  const auto file = std::make_shared<SourceFile>(SourceFile{"costs.json", costs});
  return {Shape::placed(placement, ranks, chunks, microbatches),
          llvm::cantFail(readCosts(file, ranks * chunks)), memoryLimit};
}

/// A graph with copies, slices and unequal microbatches, and no limit. Nothing for a sample that
/// has no backward.
inline std::optional<TuningProblem> problemOf(Sample &sample) {
  const Source source = valueOf(sample.read());
  if (source.schedule().isInference())
    return std::nullopt;
  return TuningProblem{source.shape(), costsOf(randomPrices(sample.generator, sample.graph))};
}

/// Allows the recipes that `seed` picks, and sets limits from the least that will do upwards.
inline void makeMemoryScarce(TuningProblem &problem, uint64_t seed) {
  search::Random random(seed);
  problem.mayOffload = random.chance(0.5);
  problem.mayRecompute = random.chance(0.5);
  if (random.chance(0.3))
    problem.hostMemoryLimit = random.between(0, 6);
  problem.memoryLimit =
      valueOf(leanestSolution(problem)).figures.peakMemory() * random.between(1, 1.6);
}

/// Scales of time and memory that go together, as lengths make them.
inline void makeMicrobatchesUnequal(TuningProblem &problem, uint64_t seed) {
  search::Random random(seed);
  std::vector<double> lengths(problem.shape.microbatches);
  std::ranges::generate(lengths, [&] { return random.logBetween(0.25, 1); });
  problem.costs.timeScale = problem.costs.memoryScale = {{lengths}};
}

/// A file of the outside data.
inline std::vector<bench::ReferenceCase> casesIn(llvm::StringRef name) {
  return valueOf(bench::loadReferenceCases(sharedPath(text("tuning/{0}.json", name))));
}

/// A budget that does not depend on the machine.
inline TuningOptions passes(int64_t count) {
  return {.seconds = Costs::unlimited, .iterations = count};
}

inline Tuned tuned(const TuningProblem &problem, int64_t count) {
  return valueOf(tune(problem, passes(count)));
}

inline Figures figuresUnder(const Costs &costs, Schedule schedule) {
  return llvm::cantFail(
      simulate(Source(llvm::cantFail(verifySchedule(std::move(schedule)))), costs));
}

inline int64_t countOf(Pass pass, const Tuned &result) {
  return llvm::count_if(result.source.schedule()->steps,
                        [&](const Step &step) { return step.action.pass == pass; });
}

inline bool splitsABackward(const Schedule &schedule) {
  return std::ranges::any_of(schedule.steps, [](const Step &step) {
    return step.action.pass == Pass::Input || step.action.pass == Pass::Weight;
  });
}

MATCHER_P(isAtMost, bound, "is at most " + number(bound)) { return meets(arg, bound); }
MATCHER_P(isAbout, value, "is " + number(value)) { return meets(arg, value) && meets(value, arg); }

} // namespace schedc::test
