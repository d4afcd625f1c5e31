#include "dsl/Parse.h"
#include "simulator/Compare.h"
#include "simulator/MeanCosts.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/ReadChromeTrace.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/Views.h"
#include "tools/schedc/Cli.h"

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

/// The same model under another schedule, which may cut it into another number of stages.
llvm::Expected<Track> rivalTrack(const Job &job, const DrawFlags &flags, Report &report) {
  llvm::Expected<SourcePtr> file = openSource(flags.rival);
  if (!file)
    return file.takeError();
  const Shape &shape = job.source.shape();
  const int sequences = shape.microbatches / shape.slices;
  dsl::Arguments arguments{.chunks = flags.rivalChunks};
  if (kindOf(**file) == SourceKind::Script) {
    llvm::Expected<dsl::Script> script = dsl::parse(*file);
    if (!script)
      return script.takeError();
    arguments = inPieces(*script, {shape.ranks, sequences, flags.rivalChunks});
  }
  llvm::Expected<Source> rival = readSource(*file, arguments, report.warnings);
  if (!rival)
    return rival.takeError();
  const Costs costs = recutFor(job.costs.joined(shape.slices), rival->shape());
  if (!costs.fits(rival->shape().microbatches))
    return refuse({Code::Usage, text("the costs scale {0}, but {1} has {2}",
                                     counted(shape.microbatches, "microbatch"), quote(flags.rival),
                                     rival->shape().microbatches)});
  return simulatedTrack(*rival, costs);
}

llvm::Expected<Track> measuredTrack(const Job &job, llvm::StringRef path) {
  llvm::Expected<SourcePtr> file = readTextFile(path);
  if (!file)
    return file.takeError();
  llvm::Expected<Timeline> timeline = readChromeTrace(*file, job.source.schedule());
  if (!timeline)
    return timeline.takeError();
  return Track{std::move(*timeline), /*isMeasured=*/true};
}

llvm::Error drawTwoTracks(Job job, const Request &request, const DrawFlags &flags, Report &report) {
  llvm::Expected<Track> other =
      flags.rival.empty() ? measuredTrack(job, flags.tracePath) : rivalTrack(job, flags, report);
  if (!other)
    return other.takeError();
  // The default costs are not in seconds, so they would predict nothing.
  if (other->isMeasured && request.costsPath.empty())
    job.costs = meanCostsOf(other->timeline);
  llvm::Expected<Track> own = simulatedTrack(job.source, job.costs);
  if (!own)
    return own.takeError();
  const std::array tracks = {std::move(*own), std::move(*other)};
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    writeHtml(tracks, out);
    return llvm::Error::success();
  });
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
  if (hasSecondTrack)
    return drawTwoTracks(std::move(*job), request, flags, report);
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
  draw.add_option("--measured", flags->tracePath, "In a page: the trace of a real run of SOURCE")
      ->type_name("FILE")
      ->excludes(rival);
}

} // namespace schedc
