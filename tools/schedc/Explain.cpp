#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Targets.h"
#include "dsl/Library.h"
#include "explainer/Recording.h"
#include "explainer/RecoverCosts.h"
#include "simulator/views/Style.h"
#include "tools/schedc/Cli.h"
#include "tools/schedc/Drawing.h"
#include "tools/schedc/Explanation.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace schedc {
namespace {

struct ExplainFlags {
  std::string costsPath;
  std::string schedulePath;
  std::optional<int64_t> step;
};

/// Seconds are printed as milliseconds where they are few.
std::string inWords(double time, const Unit &unit) {
  const bool isShort = unit == units::seconds && time < 1;
  return isShort ? timeInWords(time, unit.printedIn(units::milliseconds), 3)
                 : timeInWords(time, unit, 4);
}
std::string inSeconds(double time) { return inWords(time, units::seconds); }

/// The arguments that choose the same step of the same traces again.
std::string wordsFor(const Request &request, const ExplainFlags &flags) {
  return llvm::join(llvm::map_range(request.sources, shellWord), " ") +
         (flags.step ? text(" --step {0}", *flags.step) : "");
}

void checkSize(const Schedule &schedule) {
  if (std::ssize(schedule.steps) > limits::actionsExplained)
    abandon(pastLimit(limits::actionsExplained, "actions in a step to explain"));
}

void explainSource(const Request &request, const ExplainFlags &flags, Report &report) {
  Job job = orAbandon(loadJob(request, report));
  if (!flags.costsPath.empty() || !flags.schedulePath.empty() || flags.step)
    abandon(
        {Code::Usage, text("--emit-costs, --emit-schedule and --step are for traces, and {0} is "
                           "a schedule",
                           quote(request.sources.front()))});
  const Schedule &schedule = *job.source.schedule();
  checkSize(schedule);
  const TimedStep step =
      timedStepOf(orAbandon(timelineOf(job.source, job.costs)), /*isMeasured=*/false);
  report.words() << titleOf(schedule.shape, schedule.provenance) << '\n';
  const auto ranks = llvm::seq(0, step.shape.ranks);
  const bool isScript = kindOf(*schedule.provenance.file) == SourceKind::Script;
  Situation situation{.schedule = {request.sources.front(),
                                   isScript ? request.shape : dsl::Arguments(),
                                   std::make_shared<const Source>(std::move(job.source))},
                      .costs = std::move(job.costs),
                      .costsPath = request.costsPath,
                      .costsFile = job.costsFile,
                      .memoryLimit = request.memoryLimit,
                      .step = &step,
                      .ranks = {ranks.begin(), ranks.end()}};
  const Unit unit = situation.costs.timeUnit.printedIn(request.view.timeUnit);
  const auto inUnit = [&](double time) { return inWords(time, unit); };
  reportIdleTime(step, situation.ranks, inUnit, report);
  reportAdvice(orAbandon(adviceFor(situation)), step.length(), inUnit, report);
  if (!request.outputPath.empty())
    orAbandon(deliverDrawing(orAbandon(simulatedTrack(*situation.schedule.source, situation.costs)),
                             request, report));
}

void reportRecording(const Recording &recording, const NamedSchedule *known, Report &report) {
  const Shape &shape = recording.step.timed.shape;
  llvm::raw_ostream &out = report.words();
  out << text("{0}: {1}\n", known ? known->name : "a schedule that is not in the library",
              shape.str());
  if (const std::vector<double> &lengths = recording.stepLengths; lengths.size() > 1)
    out << text("This is step {0} of the {1} in the traces, which take from {2} to {3}.\n",
                recording.chosenStep, lengths.size(), inSeconds(std::ranges::min(lengths)),
                inSeconds(std::ranges::max(lengths)));
  if (recording.pipelines > 1)
    out << text("This is the slowest of {0} pipelines.\n", recording.pipelines);
  if (recording.hasDeviceTimes)
    out << "The times are those of the GPUs.\n";

  reportShape(shape, report);
  report.fields["schedule"] = known ? llvm::json::Value(known->name) : nullptr;
  report.fields["global_ranks"] = recording.ranks;
  report.fields["pipelines"] = recording.pipelines;
  report.fields["step"] = recording.chosenStep;
  report.fields["all_step_seconds"] = recording.stepLengths;
  report.fields["clock_offsets"] = recording.step.clockOffsets;
  report.fields["device_times"] = recording.hasDeviceTimes;
}

void drawOverPrediction(const Recording &recording, const Situation &situation,
                        const Source &recovered, Request request, Report &report) {
  const TimedStep &step = recording.step.timed;
  Track predicted = orAbandon(simulatedTrack(recovered, situation.costs));
  predicted.memory.clear(); // A trace shows no sizes.
  Track measured{.timeline = withTimesOf(step, predicted.timeline),
                 .isMeasured = true,
                 .idleTime = idleTimeOf(step)};
  if (request.view.title.empty())
    request.view.title = titleOf(step.shape, situation.schedule.source->schedule()->provenance);
  orAbandon(deliverDrawing(std::array{std::move(measured), std::move(predicted)}, request, report));
}

void explainRecording(const Recording &recording, const Request &request, const ExplainFlags &flags,
                      Report &report) {
  const dsl::Arguments &shape = request.shape;
  if (shape.ranks || shape.microbatches || shape.chunks || !shape.params.empty() ||
      !request.costsPath.empty() || request.memoryLimit != Costs::unlimited)
    abandon({Code::Usage, "-p, -m, -v, -D, --costs and --memory-limit are for a SOURCE: a trace "
                          "brings its own shape and times, and shows no memory"});
  const SoundSchedule &schedule = recording.step.schedule;
  const TimedStep &step = recording.step.timed;
  checkSize(*schedule);
  const auto recovered = std::make_shared<const Source>(schedule);
  const std::optional<NamedSchedule> known = findInLibrary(*recovered);
  // The advice names files for its commands, even if they are yet to be written.
  const std::string schedulePath = !flags.schedulePath.empty()             ? flags.schedulePath
                                   : featuresOfVersion2(*schedule).empty() ? "schedule.csv"
                                                                           : "schedule.json";
  const Situation situation{.schedule = known.value_or(NamedSchedule{schedulePath, {}, recovered}),
                            .costs = recoverCosts(step),
                            .costsPath = flags.costsPath.empty() ? "costs.json" : flags.costsPath,
                            .costsFile = nullptr,
                            .step = &step,
                            .ranks = recording.ranks,
                            .traces = wordsFor(request, flags)};
  const std::vector<Advice> advice = orAbandon(adviceFor(situation));

  if (!request.outputPath.empty())
    drawOverPrediction(recording, situation, *recovered, request, report);
  if (!flags.schedulePath.empty())
    orAbandon(writeFile(schedulePath, [&](llvm::raw_ostream &out) {
      return orAbandon(targetFor("", schedulePath)).write(*recovered, situation.costs, out);
    }));
  if (!flags.costsPath.empty())
    orAbandon(writeFile(flags.costsPath, [&](llvm::raw_ostream &out) {
      writeCosts(situation.costs, out);
      return llvm::Error::success();
    }));

  reportRecording(recording, known ? &*known : nullptr, report);
  reportIdleTime(step, recording.ranks, inSeconds, report);
  const double simulated =
      orAbandon(simulate(*situation.schedule.source, situation.costs)).makespan();
  report.fields["simulated_seconds"] = simulated;
  report.words() << text("\nSimulated with each stage's usual times, the schedule takes {0}.\n",
                         inSeconds(simulated));
  reportAdvice(advice, step.length(), inSeconds, report);
  std::string lacking = flags.costsPath.empty() ? " --emit-costs " + situation.costsPath : "";
  if (!known && flags.schedulePath.empty())
    lacking += " --emit-schedule " + schedulePath;
  if (!advice.empty() && !lacking.empty())
    report.words() << text("\nTo write what these commands read, run explain again with{0}\n",
                           lacking);
}

/// One argument that is no trace is a SOURCE.
bool mayBeTraces(llvm::ArrayRef<std::string> paths) {
  const std::string &first = paths.front();
  return paths.size() > 1 ||
         (!dsl::findInLibrary(first) &&
          (llvm::sys::fs::is_regular_file(first) || llvm::sys::fs::is_directory(first)));
}

void explain(const Request &request, const ExplainFlags &flags, Report &report) {
  for (const std::string &path : {flags.costsPath, flags.schedulePath}) {
    if (!path.empty() && Report::isStandardOutput(path))
      abandon({Code::Usage, "--emit-costs and --emit-schedule need a file each"});
    orAbandon(checkWritable(path));
  }
  orAbandon(checkWritable(request.outputPath));
  orAbandon(checkDrawingPath(request, Subject::Timeline));
  const std::optional<Recording> recording =
      mayBeTraces(request.sources)
          ? orAbandon(readRecording(request.sources, flags.step, report.warnings))
          : std::nullopt;
  recording ? explainRecording(*recording, request, flags, report)
            : explainSource(request, flags, report);
}

} // namespace

void addExplainCommand(Cli &cli) {
  const auto flags = std::make_shared<ExplainFlags>();
  CLI::App &command = cli.add(
      "explain", "Say why a pipeline idles and what would help, from traces or a simulation",
      "traces/ --emit-costs costs.json",
      [&cli, flags] { return attempt([&] { explain(cli.request, *flags, cli.report); }); });
  command
      .add_option("TRACE", cli.request.sources,
                  "torch.profiler's trace of each rank, or their folder; or one SOURCE to simulate")
      ->required();
  command.add_option("--emit-costs", flags->costsPath, "Write the traces' costs, in seconds")
      ->type_name("FILE");
  command
      .add_option("--emit-schedule", flags->schedulePath,
                  "Write the schedule that ran, as a .csv or a .json program")
      ->type_name("FILE");
  addIntegerFlag(
      command, "--step", [flags](int64_t step) { flags->step = step; },
      "Which of the traces' steps, from 0 (default: the one of median length)");
  cli.addOutput(command, "Draw the step, over its simulation if it was measured: as `draw` does");
  cli.addViewFlags(command);
  cli.addShapeAndCosts(command);
  cli.addMemoryLimit(command);
}

} // namespace schedc
