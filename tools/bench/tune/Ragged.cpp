#include "tools/bench/tune/Ragged.h"

#include "compiler/lowering/Lower.h"
#include "tools/common/TextTable.h"
#include "tuner/Stopwatch.h"

#include <cmath>
#include <map>

namespace schedc::bench {
namespace {

/// Each but the last is a makespan over the peer's.
struct Result {
  double bound;
  double whole;
  double split;
  double perStep;
  double splitPerStep;
  double stepSeconds;
};

/// The mean makespan and the mean seconds over a few seeds, as over a few steps. It abandons.
std::pair<double, double> tuneAsForSteps(const TuningProblem &problem) {
  constexpr int steps = 20;
  const Stopwatch stopwatch;
  double sum = 0;
  for (int seed = 0; seed < steps; ++seed) {
    const Tuned tuned = orAbandon(tuneStep(problem, seed));
    orAbandon(lowerForRuntime(tuned.source, problem.costs, {.memoryLimit = problem.memoryLimit}));
    sum += tuned.value;
  }
  return {sum / steps, stopwatch.seconds() / steps};
}

Result measure(const ReferenceCase &reference, const TuningOptions &options) {
  TuningProblem problem = reference.problem;
  const Tuned whole = orAbandon(tune(problem, options));
  const auto [perStep, stepSeconds] = tuneAsForSteps(problem);
  problem.wholeBackward = false;
  const Tuned split = orAbandon(tune(problem, options));
  const auto [splitPerStep, splitStepSeconds] = tuneAsForSteps(problem);
  const double peer = reference.peerMakespan;
  return {whole.lowerBound / peer, whole.value / peer,  split.value / peer,
          perStep / peer,          splitPerStep / peer, std::max(stepSeconds, splitStepSeconds)};
}

std::vector<std::string> rowOf(const std::string &name, llvm::ArrayRef<Result> results) {
  const auto meanOf = [&](double Result::*ratio) {
    double logarithms = 0;
    for (const Result &result : results)
      logarithms += std::log(result.*ratio);
    return text("{0:F3}", std::exp(logarithms / static_cast<double>(results.size())));
  };
  const auto mostOf = [&](double Result::*figure) {
    return std::ranges::max(results, {}, figure).*figure;
  };
  return {name,
          std::to_string(results.size()),
          meanOf(&Result::bound),
          meanOf(&Result::whole),
          text("{0:F3}", mostOf(&Result::whole)),
          meanOf(&Result::split),
          meanOf(&Result::perStep),
          meanOf(&Result::splitPerStep),
          text("{0:F1}", 1000 * mostOf(&Result::stepSeconds))};
}

} // namespace

llvm::Error runRagged(llvm::ArrayRef<ReferenceCase> cases, const TuningOptions &options,
                      bool listsCases) {
  return attempt([&] {
    TextTable table("lrrrrrrrr");
    table.addRow({"over the peer", "cases", "lower bound", "tuned", "worst", "split backward",
                  "for one step", "and split", "most ms"});
    std::map<std::string, std::vector<Result>> groups;
    std::vector<Result> all;
    for (const ReferenceCase &reference : cases) {
      const Result &result = all.emplace_back(measure(reference, options));
      const Shape &shape = reference.problem.shape;
      groups[text("{0} ranks", shape.ranks)].push_back(result);
      groups[reference.family + " memory"].push_back(result);
      if (listsCases)
        table.addRow(rowOf(reference.name, result));
    }
    if (all.empty())
      return;
    for (const auto &[name, results] : groups)
      table.addRow(rowOf(name, results));
    table.addRow(rowOf("all", all));
    table.print(llvm::outs() << '\n');
    llvm::outs().flush();
  });
}

} // namespace schedc::bench
