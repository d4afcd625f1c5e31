#include "dsl/Parse.h"
#include "simulator/MeanCosts.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/ReadChromeTrace.h"
#include "tools/schedc/Cli.h"
#include "tools/schedc/Drawing.h"
#include "tools/schedc/Recutting.h"

namespace schedc {
namespace {

struct DrawFlags {
  bool asGraph = false;
  /// What is drawn beside the source.
  std::string rival;
  std::optional<int64_t> rivalChunks;
  std::string tracePath;
};

/// A deadlock is still an error, but its graph is the one that users most want to see.
llvm::Error drawFailure(llvm::Error error, const Request &request, Report &report) {
  Diagnostic failure = diagnosticOf(std::move(error));
  if (failure.deadlock) {
    const PictureFormat format = pictureFormatOf(request.outputPath).value_or(PictureFormat::Dot);
    const auto draw = [&](llvm::raw_ostream &out) {
      return drawDeadlock(*failure.deadlock, request.view, format, out);
    };
    if (llvm::Error undrawn = report.deliver(request.outputPath, draw))
      failure.notes.push_back("it was not drawn: " + diagnosticOf(std::move(undrawn)).message);
    else if (!Report::isStandardOutput(request.outputPath))
      failure.notes.push_back("the cycle is marked in " + quote(request.outputPath));
  }
  return refuse(std::move(failure));
}

/// With the limit that the flags give, or else that which the costs' model was planned for.
/// Abandons.
Track trackOf(const Job &job, const Request &request) {
  Track track = orAbandon(simulatedTrack(job.source, job.costs));
  // Only `--against` needs the model, so a faulty one is passed over here.
  const std::optional<planner::Recutter> recutter = llvm::expectedToOptional(
      planner::Recutter::read(job.costsFile, job.costs, request.memoryLimit));
  track.memoryLimit = recutter ? recutter->memoryLimit() : request.memoryLimit;
  return track;
}

/// A script takes the ranks and the microbatches of `shape`.
llvm::Expected<Source> readRival(const SourcePtr &file, const Shape &shape, const DrawFlags &flags,
                                 Report &report) {
  dsl::Arguments arguments{.chunks = flags.rivalChunks};
  if (kindOf(*file) == SourceKind::Script) {
    llvm::Expected<dsl::Script> script = dsl::parse(file);
    if (!script)
      return script.takeError();
    arguments =
        inPieces(*script, {shape.ranks, shape.microbatches / shape.slices, flags.rivalChunks});
  }
  return readSource(file, arguments, report.warnings);
}

/// One of two schedules that are compared. It tells `words` of its split. Abandons.
Track comparedTrack(llvm::StringRef name, const Source &source, const Costs &costs,
                    const planner::SplitModel *model, double memoryLimit, Report &report,
                    llvm::raw_ostream &words) {
  Track track = orAbandon(simulatedTrack(source, costs));
  track.memoryLimit = memoryLimit;
  const double makespan = figuresOf(track.timeline).makespan();
  llvm::json::Object fields{{"name", printable(name)}, {"makespan", makespan}};
  if (model) {
    track.remark = "layers " + model->split.str();
    fields["split"] = layersOf(model->split);
    words << text("{0}: makespan {1}, {2}", printable(name), number(makespan, 6), track.remark);
    if (!fitsWithin(track.peakMemory(), memoryLimit))
      words << ", does not fit in " << sizeInWords(memoryLimit, costs.memoryUnit);
    words << '\n';
  }
  report.fields.try_emplace("schedules", llvm::json::Array())
      .first->second.getAsArray()
      ->push_back(std::move(fields));
  return track;
}

/// The first schedule keeps the costs as they are given, which need not be the best for it.
void warnOfPoorSplit(const planner::Recutter &recutter, const Source &source, llvm::StringRef name,
                     Report &report) {
  if (!recutter.model())
    return;
  const planner::Cut best = recutter.cutFor(std::make_shared<const Source>(source));
  if (best.model && recutter.isClearlyBetter(best, source))
    report.warnings.push_back(
        planner::unfairComparison(text("{0} keeps the split of the costs, {1}, but would do better "
                                       "with {2}",
                                       quote(name), recutter.model()->split.str(),
                                       best.model->split.str()))
            .note("`compare` gives each schedule its best split, and `estimate --split layers "
                  "--emit-costs FILE` writes the costs of one"));
}

/// The same model under a second schedule, which cuts it in its own way. Abandons.
void drawAgainstRival(const Job &job, const Request &request, const DrawFlags &flags,
                      Report &report) {
  const Shape &shape = job.source.shape();
  const SourcePtr file = orAbandon(openSource(flags.rival));
  const auto rival =
      std::make_shared<const Source>(orAbandon(readRival(file, shape, flags, report)));
  // Under slices the file's costs are taken for a piece's, and so its model is not the one drawn.
  const planner::Recutter recutter =
      orAbandon(planner::Recutter::read(shape.slices == 1 ? job.costsFile : nullptr,
                                        job.costs.joined(shape.slices), request.memoryLimit));
  const planner::Cut cut = recutter.cutFor(rival);
  const Costs costs = cut.costs.sliced(rival->shape().slices);
  if (!costs.fits(rival->shape().microbatches))
    abandon({Code::Usage,
             text("the costs scale {0}, but {1} has {2}", counted(shape.microbatches, "microbatch"),
                  quote(flags.rival), rival->shape().microbatches)});

  const std::string &name = request.sources.front();
  const double limit = recutter.memoryLimit();
  // A drawing in the terminal says all this in its heading.
  llvm::raw_ostream &words =
      Report::isStandardOutput(request.outputPath) ? llvm::nulls() : report.words();
  Track first = comparedTrack(name, job.source, job.costs, recutter.model(), limit, report, words);
  Track second = comparedTrack(flags.rival, *rival, costs, cut.model ? &*cut.model : nullptr, limit,
                               report, words);
  if (cut.doubt)
    second.remark = "on the cut of A, which may be unfair";
  cut.warn(report.warnings);
  if (cut.model && !fitsWithin(second.peakMemory(), limit))
    report.warnings.push_back(
        planner::unfairComparison(text("{0} does not fit in {1}, and a split that comes near to "
                                       "fitting may be slow",
                                       quote(flags.rival), sizeInWords(limit, costs.memoryUnit)))
            .note("a larger --memory-limit shows its fastest split"));
  warnOfPoorSplit(recutter, job.source, name, report);
  orAbandon(deliverDrawing(std::array{std::move(first), std::move(second)}, request, report));
}

/// Abandons.
void drawMeasured(Job job, const Request &request, const DrawFlags &flags, Report &report) {
  Timeline timeline =
      orAbandon(readChromeTrace(orAbandon(readTextFile(flags.tracePath)), job.source.schedule()));
  if (!job.costsFile) // The default costs are not in seconds, so they would predict nothing.
    job.costs = meanCostsOf(timeline);
  const std::array tracks = {Track{std::move(timeline), /*isMeasured=*/true},
                             trackOf(job, request)};
  orAbandon(deliverDrawing(tracks, request, report));
}

llvm::Error runDraw(const Request &request, const DrawFlags &flags, Report &report) {
  const bool hasSecondTrack = !flags.rival.empty() || !flags.tracePath.empty();
  const Subject ofTimelines = hasSecondTrack ? Subject::TwoTimelines : Subject::Timeline;
  if (llvm::Error error =
          checkDrawingPath(request, flags.asGraph ? Subject::Dependencies : ofTimelines))
    return error;
  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return flags.asGraph ? drawFailure(job.takeError(), request, report) : job.takeError();
  return attempt([&] {
    if (!flags.rival.empty())
      drawAgainstRival(*job, request, flags, report);
    else if (!flags.tracePath.empty())
      drawMeasured(std::move(*job), request, flags, report);
    else if (flags.asGraph)
      orAbandon(deliverGraph(trackOf(*job, request), request, report));
    else
      orAbandon(deliverDrawing(trackOf(*job, request), request, report));
  });
}

} // namespace

void addDrawCommand(Cli &cli) {
  const auto flags = std::make_shared<DrawFlags>();
  CLI::App &draw = cli.addWithSource(
      "draw", "Draw a schedule's timeline or its dependencies", "zbv -p 4 -m 8 -o zbv.svg",
      [&cli, flags] { return runDraw(cli.request, *flags, cli.report); });
  cli.addOutput(
      draw,
      "A .dot, .svg, .png or .pdf picture, an .html page or a .json trace (default: the terminal)");
  cli.addViewFlags(draw);
  cli.addMemoryLimit(draw);
  CLI::Option *graph =
      draw.add_flag("--graph", flags->asGraph,
                    "Draw the dependencies, with the critical path or a deadlock's cycle");
  CLI::Option *rival =
      draw.add_option("--against", flags->rival, "Another schedule for the same model")
          ->type_name("SOURCE")
          ->excludes(graph);
  addIntegerFlag(
      draw, "--against-chunks", [flags](int64_t chunks) { flags->rivalChunks = chunks; },
      "That schedule's stages on each rank")
      ->needs(rival);
  draw.add_option("--measured", flags->tracePath, "The trace of a real run of SOURCE")
      ->type_name("FILE")
      ->excludes(rival, graph);
}

} // namespace schedc
