#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Targets.h"
#include "simulator/views/Views.h"
#include "tools/schedc/Cli.h"
#include "tools/schedc/Recutting.h"
#include "tools/schedc/TuneFrontier.h"
#include "tuner/Frontier.h"

#include "llvm/ADT/StringExtras.h"

#include <csignal>

namespace schedc {
namespace {

struct TuneFlags {
  std::string place;
  std::string objective = "makespan";
  std::string recutPath;
  bool wantsFrontier = false;
  bool wholeBackward = false;
  bool mayOffload = false;
  bool mayRecompute = false;
  double hostMemoryLimit = Costs::unlimited;
  /// Infinite until `--seconds` is given.
  TuningOptions options = {.seconds = Costs::unlimited};
};

/// While it lives, Ctrl-C asks the search to stop, and a terminal shows how the search is doing.
class InteractiveSearch {
public:
  InteractiveSearch(const TuneFlags &flags, const Choices &choices) : options(flags.options) {
    options.starts = choices.starts;
    if (options.seconds == Costs::unlimited && !options.iterations)
      options.seconds = TuningOptions().seconds;
    options.stop = &isInterrupted;
    formerHandler = std::signal(SIGINT, [](int) { isInterrupted = true; });
    if (!llvm::errs().is_displayed())
      return;
    options.onProgress = [&flags](const TuningProgress &progress) {
      llvm::errs() << text("\r{0:F1} s: {1} {2}, lower bound {3}; Ctrl-C keeps the best\x1b[K",
                           progress.seconds, flags.objective, number(progress.value, 6),
                           number(progress.lowerBound, 6));
    };
  }
  ~InteractiveSearch() {
    if (options.onProgress)
      llvm::errs() << "\r\x1b[K";
    // An impatient second Ctrl-C must not cost the result.
    if (!isInterrupted)
      std::signal(SIGINT, formerHandler);
  }
  InteractiveSearch(const InteractiveSearch &) = delete;
  InteractiveSearch &operator=(const InteractiveSearch &) = delete;

  TuningOptions options;
  static inline std::atomic<bool> isInterrupted = false;

private:
  void (*formerHandler)(int);
};

/// The target that the name of the schedule's file asks for, or nothing if it is no name for one.
std::optional<Target> targetOf(llvm::StringRef path) {
  const SourceKind kind = kindOf({path.str(), ""});
  const bool isDrawing = kind != SourceKind::Program &&
                         llvm::expectedToOptional(viewFor(path, Subject::Timeline)).has_value();
  if (isDrawing || kind == SourceKind::Script)
    return std::nullopt;
  return llvm::cantFail(targetFor(kind == SourceKind::Program ? "program" : "torch-csv", path));
}

bool writesCsv(llvm::StringRef path, const TuneFlags &flags) {
  return !flags.wantsFrontier && !path.empty() && targetOf(path)->name != "program";
}

llvm::Error checkOutputs(llvm::StringRef path, const TuneFlags &flags) {
  if (flags.wantsFrontier && !path.empty() && !pictureFormatOf(path))
    return refuse({Code::Usage, text("cannot draw the frontier into {0}: its name must end in "
                                     ".dot, .svg, .png or .pdf",
                                     quote(path))});
  if (!flags.wantsFrontier && !targetOf(path))
    return refuse(Diagnostic{Code::Usage, text("tune writes a CSV or a .json program, and {0} is "
                                               "no name for either",
                                               quote(path))}
                      .note("`schedc draw` makes pictures of both"));
  if (!flags.recutPath.empty() &&
      (flags.recutPath == path || Report::isStandardOutput(flags.recutPath)))
    return refuse({Code::Usage, "-o and --recut need a file each"});
  if (llvm::Error error = checkWritable(path))
    return error;
  return checkWritable(flags.recutPath);
}

/// With `--recut`, one for each choice.
using Cuts = std::vector<planner::Cut>;

/// With `--recut`, gives each choice its own split of the model, where the costs carry one.
llvm::Expected<Cuts> recutChoices(const SourcePtr &costs, const TuneFlags &flags, Choices &choices,
                                  Report &report) {
  if (flags.recutPath.empty() && !flags.wantsFrontier)
    return Cuts();
  const TuningProblem &first = choices.problems.front();
  llvm::Expected<planner::Recutter> recutter =
      readRecutter(costs, first.shape.ranks, first.shape.microbatches, first.memoryLimit);
  if (!recutter)
    return recutter.takeError();
  if (flags.wantsFrontier && recutter->model())
    report.warnings.push_back(
        planner::unfairComparison("the library's schedules run on the same split as the tuner's")
            .note("`compare` gives each of them its own best split"));
  Cuts cuts;
  if (flags.recutPath.empty())
    return cuts;
  for (TuningProblem &problem : choices.problems) {
    const planner::Cut &cut = cuts.emplace_back(recutter->cutFor(problem));
    cut.warn(report.warnings);
    problem.costs = cut.costs;
  }
  return cuts;
}

llvm::Error writeRecut(const Cuts &cuts, const Tuned &tuned, const TuneFlags &flags) {
  if (cuts.empty())
    return llvm::Error::success();
  return writeFile(flags.recutPath, [&](llvm::raw_ostream &out) {
    if (const planner::Cut &cut = cuts[tuned.choice]; cut.model)
      writeCosts(*cut.model, out);
    else
      writeCosts(cut.costs, out);
    return llvm::Error::success();
  });
}

void reportSplit(const Cuts &cuts, const Tuned &tuned, Report &report) {
  if (cuts.empty())
    return;
  if (const std::optional<planner::SplitModel> &model = cuts[tuned.choice].model) {
    report.words() << text("\nlayers by stage: {0}; another split may beat the bound\n",
                           model->split.str());
    report.fields["split"] = layersOf(model->split);
  }
}

/// "with a v or loop placement and whole backwards": the schedules that the bound speaks of.
std::string scopeOf(const Choices &choices, const TuneFlags &flags) {
  std::string scope = choices.starts.empty()
                          ? text("with a {0} placement", llvm::join(choices.placements, " or "))
                          : "with these stages on these ranks";
  if (flags.wholeBackward)
    scope += " and whole backwards";
  if (choices.problems.front().memoryLimit == Costs::unlimited)
    return scope;
  scope += ", within the memory limit";
  if (flags.mayOffload != flags.mayRecompute)
    scope += flags.mayOffload ? " and without recomputing" : " and without offloading";
  else if (!flags.mayOffload)
    scope += " and without offloading or recomputing";
  return scope + ",";
}

std::string verdictOn(const Tuned &tuned, const Choices &choices, const TuneFlags &flags) {
  const std::string scope = scopeOf(choices, flags);
  if (tuned.isOptimal())
    return text("optimal: no schedule {0} has a smaller {1}", scope, flags.objective);
  std::string bound = text("lower bound {0}", number(tuned.lowerBound, 8));
  if (tuned.lowerBound <= 0)
    return bound;
  return text("{0}: the {1} is at most {2}% above the best possible {3}", bound, flags.objective,
              number(100 * (tuned.value / tuned.lowerBound - 1), 3),
              llvm::StringRef(scope).rtrim(','));
}

void reportEvictions(const Schedule &schedule, const TuneFlags &flags, Report &report) {
  const auto add = [&](Pass pass, const char *participle) {
    const auto count =
        llvm::count_if(schedule.steps, [&](const Step &step) { return step.action.pass == pass; });
    report.fields[participle] = count;
    report.words() << text(
        "{0} {1} of {2}\n", participle, count,
        counted(int64_t{schedule.shape.stages()} * schedule.shape.microbatches, "activation"));
  };
  if (flags.mayOffload)
    add(Pass::Offload, "offloaded");
  if (flags.mayRecompute)
    add(Pass::Recompute, "recomputed");
}

void reportTuned(const Tuned &tuned, const Choices &choices, const TuneFlags &flags,
                 Report &report) {
  const std::string &placement = choices.placements[tuned.choice];
  report.words() << text("{0} placement: {1}\n{2}\n", placement, tuned.source.shape().str(),
                         verdictOn(tuned, choices, flags));
  reportFigures(tuned.figures, choices.problems[tuned.choice].costs.memoryUnit, report);
  reportShape(tuned.source.shape(), report);
  report.fields["placement"] = placement;
  report.fields["objective"] = flags.objective;
  report.fields["lower_bound"] = tuned.lowerBound;
  report.fields["optimal"] = tuned.isOptimal();
  report.fields["iterations"] = tuned.iterations;
  reportEvictions(*tuned.source.schedule(), flags, report);
}

llvm::Error runSingle(const Choices &choices, const Cuts &cuts, llvm::StringRef path,
                      const TuneFlags &flags, Report &report) {
  llvm::Expected<Tuned> tuned =
      tuneBestOf(choices.problems, InteractiveSearch(flags, choices).options);
  if (!tuned)
    return tuned.takeError();
  const Costs &costs = choices.problems[tuned->choice].costs;
  if (llvm::Error error = writeRecut(cuts, *tuned, flags))
    return error;
  const auto write = [&](llvm::raw_ostream &out) {
    return targetOf(path)->write(tuned->source, costs, out);
  };
  if (!path.empty())
    if (llvm::Error error = report.deliver(path, write))
      return error;
  if (path != "-" || report.isJson) {
    reportTuned(*tuned, choices, flags, report);
    reportSplit(cuts, *tuned, report);
  }
  return llvm::Error::success();
}

llvm::Error runFrontier(const Choices &choices, const Cuts &cuts, llvm::StringRef path,
                        const TuneFlags &flags, Report &report) {
  llvm::Expected<std::vector<Curve>> curves =
      curvesOf(choices.problems, InteractiveSearch(flags, choices).options);
  if (!curves)
    return curves.takeError();
  llvm::Expected<std::vector<LibraryPoint>> library = libraryPointsOf(choices.problems);
  if (!library)
    return library.takeError();
  const Tuned &fastest = curves->back().points.back();
  if (llvm::Error error = writeRecut(cuts, fastest, flags))
    return error;
  reportShape(fastest.source.shape(), report);
  const FrontierView view{*curves, *library, flags.objective,
                          choices.problems.front().costs.memoryUnit};
  reportFrontier(view, choices, report);
  if (path.empty())
    return llvm::Error::success();
  return report.deliver(path, [&](llvm::raw_ostream &out) {
    return drawFrontier(view, *pictureFormatOf(path), out);
  });
}

llvm::Error runTune(const Request &request, const TuneFlags &flags, Report &report) {
  if (llvm::Error error = checkOutputs(request.outputPath, flags))
    return error;
  llvm::Expected<SourcePtr> costs = openCosts(request);
  if (!costs)
    return costs.takeError();
  llvm::Expected<SourcePtr> source =
      request.sources.empty() ? SourcePtr() : openSource(request.sources.front());
  if (!source)
    return source.takeError();
  llvm::Expected<Choices> choices =
      choicesFor({.shape = request.shape,
                  .place = flags.place,
                  .costs = *costs,
                  .memoryLimit = request.memoryLimit,
                  .objective = flags.objective == "span" ? Objective::Span : Objective::Makespan,
                  .mayRecut = !flags.recutPath.empty(),
                  .wholeBackward = flags.wholeBackward,
                  .mayOffload = flags.mayOffload,
                  .mayRecompute = flags.mayRecompute,
                  .hostMemoryLimit = flags.hostMemoryLimit,
                  .keepsOrder = writesCsv(request.outputPath, flags),
                  .source = *source});
  if (!choices)
    return choices.takeError();
  llvm::Expected<Cuts> cuts = recutChoices(*costs, flags, *choices, report);
  if (!cuts)
    return cuts.takeError();
  for (TuningProblem &problem : choices->problems)
    if (llvm::Error error = applyMemoryUnit(request, problem.costs))
      return error;
  const auto run = flags.wantsFrontier ? runFrontier : runSingle;
  if (llvm::Error error = run(*choices, *cuts, request.outputPath, flags, report))
    return error;
  report.fields["whole_backward"] = flags.wholeBackward;
  report.fields["offload"] = flags.mayOffload;
  report.fields["recompute"] = flags.mayRecompute;
  report.fields["interrupted"] = InteractiveSearch::isInterrupted.load();
  if (InteractiveSearch::isInterrupted && !report.isJson)
    llvm::errs() << "interrupted: this is the best so far\n";
  return llvm::Error::success();
}

void addBudgetFlags(CLI::App &command, TuningOptions &options) {
  addAmountFlag(command, "--seconds", options.seconds,
                "How long to search (default: 1, or with --iterations no limit)");
  addIntegerFlag(
      command, "--iterations", [&](int64_t value) { options.iterations = value; },
      "Passes over the schedule for each thread; with the same seed the result repeats");
  addIntegerFlag(
      command, "--seed", [&](int64_t value) { options.seed = value; },
      "Of the search's random choices (default: 0)");
  addIntegerFlag(
      command, "--threads", [&](int64_t value) { options.threads = value; },
      "Searches to run side by side (default: 1)");
}

} // namespace

void addTuneCommand(Cli &cli) {
  const auto flags = std::make_shared<TuneFlags>();
  CLI::App &tune = cli.add("tune", "Search for the fastest schedule for given costs and memory",
                           "-p 4 -m 16 -v 2 --memory-limit 6 -o tuned.json",
                           [&cli, flags] { return runTune(cli.request, *flags, cli.report); });
  tune.add_option_function<std::string>(
      "SOURCE", [&cli](const std::string &source) { cli.request.sources = {source}; },
      "A schedule whose stages, edges, copies and slices to keep (default: a chain)");
  cli.addShapeAndCosts(tune);
  cli.addMemoryLimit(tune);
  tune.add_option("--place", flags->place, "Where the stages live (default: the best)")
      ->check(
          CLI::IsMember(std::vector<std::string>(placementNames.begin(), placementNames.end())));
  tune.add_option("--recut", flags->recutPath,
                  "Choose the number of chunks too, and write the chosen stages' costs to FILE")
      ->type_name("FILE");
  tune.add_option("--objective", flags->objective,
                  "What to minimise: the span suits a trainer with no barrier between steps")
      ->check(CLI::IsMember({"makespan", "span"}));
  tune.add_flag("--whole-backward", flags->wholeBackward,
                "Use no I or W, for stages that cannot split their backward");
  CLI::Option *offload =
      tune.add_flag("--offload", flags->mayOffload,
                    "Move activations to the host and back, as far as the memory limit calls for");
  tune.add_flag("--recompute", flags->mayRecompute,
                "Recompute activations, as far as the memory limit calls for");
  addSizeFlag(tune, "--host-memory-limit", flags->hostMemoryLimit,
              "With --offload, the most that a rank may keep on its host")
      ->needs(offload);
  addBudgetFlags(tune, flags->options);
  tune.add_flag("--frontier", flags->wantsFrontier, "Show what each amount of memory achieves");
  cli.addOutput(
      tune, "A .json program, or else a PyTorch CSV; with --frontier a .dot, .svg, .png or .pdf");
}

} // namespace schedc
