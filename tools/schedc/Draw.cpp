#include "dsl/Parse.h"
#include "simulator/MeanCosts.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/ReadChromeTrace.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/Views.h"
#include "tools/schedc/Cli.h"
#include "tools/schedc/Recutting.h"

#include <sys/ioctl.h>
#include <unistd.h>

namespace schedc {
namespace {

struct DrawFlags {
  bool asGraph = false;
  /// What a page shows beside the source.
  std::string rival;
  std::optional<int64_t> rivalChunks;
  std::string tracePath;
};

TerminalStyle terminalStyle(const Report &report) {
  TerminalStyle style{.hasColour = report.hasColour()};
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0)
    style.columns = window.ws_col;
  else if (uint16_t columns = 0;
           !llvm::StringRef(std::getenv("COLUMNS")).getAsInteger(10, columns) && columns > 0)
    style.columns = columns;
  return style;
}

/// A deadlock is still an error, but its graph is the one that users most want to see.
llvm::Error drawFailure(llvm::Error error, const Request &request, PictureFormat format,
                        Report &report) {
  Diagnostic failure = diagnosticOf(std::move(error));
  if (failure.deadlock) {
    const auto draw = [&](llvm::raw_ostream &out) {
      return drawDeadlock(*failure.deadlock, format, out);
    };
    if (llvm::Error undrawn = report.deliver(request.outputPath, draw))
      failure.notes.push_back("it was not drawn: " + diagnosticOf(std::move(undrawn)).message);
    else if (!Report::isStandardOutput(request.outputPath))
      failure.notes.push_back("the cycle is marked in " + quote(request.outputPath));
  }
  return refuse(std::move(failure));
}

llvm::Error drawTracks(Track first, Track second, const Request &request, Report &report) {
  const std::array tracks = {std::move(first), std::move(second)};
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    writeHtml(tracks, out);
    return llvm::Error::success();
  });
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

/// One of two schedules that a page compares. Abandons.
Track comparedTrack(llvm::StringRef name, const Source &source, const Costs &costs,
                    const planner::SplitModel *model, double memoryLimit, Report &report) {
  Track track = orAbandon(simulatedTrack(source, costs));
  const Figures figures = orAbandon(simulate(source, costs));
  llvm::json::Object fields{{"name", printable(name)}, {"makespan", figures.makespan()}};
  if (model) {
    track.remark = "layers " + model->split.str();
    if (!fitsWithin(figures.peakMemory(), memoryLimit))
      track.remark += ", does not fit in " + inGibibytes(memoryLimit);
    fields["split"] = layersOf(model->split);
    report.words() << text("{0}: makespan {1}, {2}\n", printable(name),
                           number(figures.makespan(), 6), track.remark);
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
  Track first = comparedTrack(name, job.source, job.costs, recutter.model(), limit, report);
  Track second =
      comparedTrack(flags.rival, *rival, costs, cut.model ? &*cut.model : nullptr, limit, report);
  if (cut.doubt)
    second.remark = "on the cut of A, which may be unfair";
  cut.warn(report.warnings);
  if (cut.model && !fitsWithin(orAbandon(simulate(*rival, costs)).peakMemory(), limit))
    report.warnings.push_back(
        planner::unfairComparison(text("{0} does not fit in {1}, and a split that comes near to "
                                       "fitting may be slow",
                                       quote(flags.rival), inGibibytes(limit)))
            .note("a larger --memory-limit shows its fastest split"));
  warnOfPoorSplit(recutter, job.source, name, report);
  orAbandon(drawTracks(std::move(first), std::move(second), request, report));
}

llvm::Error drawMeasured(const Job &job, const Request &request, const DrawFlags &flags,
                         Report &report) {
  llvm::Expected<SourcePtr> file = readTextFile(flags.tracePath);
  if (!file)
    return file.takeError();
  llvm::Expected<Timeline> timeline = readChromeTrace(*file, job.source.schedule());
  if (!timeline)
    return timeline.takeError();
  // The default costs are not in seconds, so they would predict nothing.
  llvm::Expected<Track> predicted =
      simulatedTrack(job.source, job.costsFile ? job.costs : meanCostsOf(*timeline));
  if (!predicted)
    return predicted.takeError();
  return drawTracks(std::move(*predicted), {std::move(*timeline), /*isMeasured=*/true}, request,
                    report);
}

llvm::Error inTerminal(const Job &job, const Request &request, Report &report) {
  llvm::Expected<Timeline> timeline = timelineOf(job.source, job.costs);
  if (!timeline)
    return timeline.takeError();
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    drawInTerminal(*timeline, terminalStyle(report), out);
    return llvm::Error::success();
  });
}

llvm::Error runDraw(const Request &request, const DrawFlags &flags, Report &report) {
  const bool hasFile = !Report::isStandardOutput(request.outputPath);
  const llvm::StringRef path = hasFile ? llvm::StringRef(request.outputPath) : "output.dot";
  llvm::Expected<View> view =
      viewFor(path, flags.asGraph ? Subject::Dependencies : Subject::Timeline);
  if (!view)
    return view.takeError();
  const bool hasSecondTrack = !flags.rival.empty() || !flags.tracePath.empty();
  if (hasSecondTrack && !isPage(path))
    return refuse({Code::Usage, "--against and --measured need a page: give -o FILE.html"});

  llvm::Expected<Job> job = loadJob(request, report);
  const std::optional<PictureFormat> format = pictureFormatOf(path);
  if (!job)
    return flags.asGraph && format ? drawFailure(job.takeError(), request, *format, report)
                                   : job.takeError();
  if (!flags.rival.empty())
    return attempt([&] { drawAgainstRival(*job, request, flags, report); });
  if (!flags.tracePath.empty())
    return drawMeasured(*job, request, flags, report);
  if (!hasFile && !flags.asGraph)
    return inTerminal(*job, request, report);
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    return (*view)(job->source, job->costs, out);
  });
}

} // namespace

void addDrawCommand(Cli &cli) {
  const auto flags = std::make_shared<DrawFlags>();
  CLI::App &draw = cli.addWithSource(
      "draw", "Draw a schedule's timeline or its dependencies", "zbv -p 4 -m 8 -o zbv.svg",
      [&cli, flags] { return runDraw(cli.request, *flags, cli.report); });
  cli.addOutput(
      draw, "A .dot, .svg or .png picture, an .html page or a .json trace (default: the terminal)");
  draw.add_flag("--graph", flags->asGraph,
                "Draw the dependencies, with the critical path or a deadlock's cycle");
  CLI::Option *rival =
      draw.add_option("--against", flags->rival, "In a page: another schedule for the same model")
          ->type_name("SOURCE");
  addIntegerFlag(
      draw, "--against-chunks", [flags](int64_t chunks) { flags->rivalChunks = chunks; },
      "That schedule's stages on each rank")
      ->needs(rival);
  addSizeFlag(draw, "--memory-limit", cli.request.memoryLimit,
              "The memory within which that schedule's layers are split")
      ->needs(rival);
  draw.add_option("--measured", flags->tracePath, "In a page: the trace of a real run of SOURCE")
      ->type_name("FILE")
      ->excludes(rival);
}

} // namespace schedc
