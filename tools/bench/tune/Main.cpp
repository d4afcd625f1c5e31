// bench-tune: the tuner against published schedulers, and on cases of its own.

#include "tools/bench/tune/Ragged.h"
#include "tools/common/CommandLine.h"
#include "tools/common/TextTable.h"
#include "tuner/Stopwatch.h"
#include "tuner/Tune.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Regex.h"

#include <map>

namespace schedc::bench {
namespace {

struct Settings {
  std::string folder;
  std::string only = ".";
  bool listsCases = false;
  TuningOptions options;
  /// A case with more forwards than this gets ten times the seconds.
  int64_t longerAbove = limits::tunedForwards;

  TuningOptions optionsFor(const Shape &shape) const {
    TuningOptions own = options;
    own.seconds *= shape.stages() * shape.microbatches > longerAbove ? 10 : 1;
    return own;
  }

  void select(std::vector<ReferenceCase> &cases) const {
    std::erase_if(cases,
                  [&](const auto &reference) { return !llvm::Regex(only).match(reference.name); });
  }
};

std::string percent(double fraction) { return text("{0:F2}%", 100 * std::max(fraction, 0.0)); }

/// Sums over cases. A gap is a makespan over a lower bound, less one.
struct Tally {
  int cases = 0;
  double peerGap = 0;
  double gap = 0;
  double ownGap = 0;
  int better = 0;
  int worse = 0;
  int optimal = 0;
  double longestSeconds = 0;

  void add(const ReferenceCase &reference, const Tuned &tuned, double seconds) {
    ++cases;
    peerGap += reference.peerMakespan / reference.lowerBound - 1;
    gap += tuned.value / reference.lowerBound - 1;
    ownGap += tuned.value / tuned.lowerBound - 1;
    better += !meets(reference.peerMakespan, tuned.value);
    worse += !meets(tuned.value, reference.peerMakespan);
    optimal += tuned.isOptimal();
    longestSeconds = std::max(longestSeconds, seconds);
  }

  std::vector<std::string> row(const std::string &name) const {
    return {name,
            std::to_string(cases),
            percent(peerGap / cases),
            percent(gap / cases),
            percent(ownGap / cases),
            std::to_string(better),
            std::to_string(worse),
            std::to_string(optimal),
            text("{0:F2}", longestSeconds)};
  }
};

llvm::Error runCases(llvm::ArrayRef<ReferenceCase> cases, llvm::StringRef peer,
                     const Settings &settings) {
  TextTable table("lrrrrrrrr");
  table.addRow({"family", "cases", text("{0}'s gap", peer), "our gap", "to our bound", "better",
                "worse", "optimal", "most seconds"});
  std::map<std::string, Tally> families;
  Tally all;
  for (const ReferenceCase &reference : cases) {
    const Stopwatch stopwatch;
    llvm::Expected<Tuned> tuned =
        tune(reference.problem, settings.optionsFor(reference.problem.shape));
    if (!tuned)
      return tuned.takeError();
    const double seconds = stopwatch.seconds();
    Tally alone;
    for (Tally *tally : {&alone, &families[reference.family], &all})
      tally->add(reference, *tuned, seconds);
    if (settings.listsCases)
      table.addRow(alone.row(reference.name));
  }
  for (const auto &[family, tally] : families)
    table.addRow(tally.row(family));
  if (families.size() > 1)
    table.addRow(all.row("all"));
  if (all.cases > 0)
    table.print(llvm::outs() << '\n');
  llvm::outs().flush();
  return llvm::Error::success();
}

/// None, and a word about it, if the file is absent.
llvm::Expected<std::vector<ReferenceCase>> casesIn(llvm::StringRef name, const Settings &settings) {
  const std::string path = text("{0}/tuning/{1}.json", settings.folder, name);
  if (!llvm::sys::fs::exists(path)) {
    llvm::outs() << "skipped the peers' cases: " << quote(path) << " is absent\n";
    return std::vector<ReferenceCase>();
  }
  llvm::Expected<std::vector<ReferenceCase>> cases = loadReferenceCases(path);
  if (cases)
    settings.select(*cases);
  return cases;
}

llvm::Error runAgainstPeers(const Settings &settings) {
  return attempt([&] {
    orAbandon(runCases(orAbandon(casesIn("cases", settings)), "peer", settings));
    Settings scaled = settings;
    scaled.longerAbove = 2000;
    orAbandon(runCases(orAbandon(casesIn("offload", settings)), "PipeOffload", scaled));
    orAbandon(
        runRagged(orAbandon(casesIn("ragged", settings)), settings.options, settings.listsCases));
  });
}

/// Here the peer is what the tuner knows with no search: the library, or the serial schedule.
llvm::Error runAgainstLibrary(std::vector<ReferenceCase> cases, const Settings &settings) {
  settings.select(cases);
  for (ReferenceCase &reference : cases) {
    llvm::Expected<Tuned> known = tune(reference.problem, {.iterations = 0});
    if (!known)
      return known.takeError();
    reference.peerMakespan = known->value;
    reference.lowerBound = known->lowerBound;
  }
  return runCases(cases, "library", settings);
}

llvm::Error run(llvm::ArrayRef<const char *> words, Report &report) {
  Settings settings;
  TuningOptions &options = settings.options;
  CLI::App app("Measures `schedc tune` on one core.", "bench-tune");
  app.add_option("DATA", settings.folder, "The folder that has the cases in tuning/")->required();
  app.add_option("--only", settings.only,
                 "Only the cases whose names match this regular expression");
  app.add_flag("--cases", settings.listsCases, "Print a row for each case too");
  addAmountFlag(app, "--seconds", options.seconds,
                "For each case, a large one ten times (default: 1)");
  addIntegerFlag(
      app, "--seed", [&](int64_t value) { options.seed = value; }, "Of the search (default: 0)");
  addIntegerFlag(
      app, "--iterations", [&](int64_t value) { options.iterations = value; },
      "Passes for each case; with ample seconds the figures then repeat");
  llvm::Expected<bool> hasWork = parseCommandLine(app, words, report);
  if (!hasWork || !*hasWork)
    return hasWork.takeError();
  if (llvm::Error error = runAgainstPeers(settings))
    return error;
  if (llvm::Error error = runAgainstLibrary(randomCases(), settings))
    return error;
  settings.longerAbove = 0;
  return runAgainstLibrary(largeCases(), settings);
}

} // namespace
} // namespace schedc::bench

int main(int argc, const char **argv) { return schedc::runProgram(argc, argv, schedc::bench::run); }
