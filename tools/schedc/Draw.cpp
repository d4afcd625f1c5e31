#include "simulator/views/ChromeTrace.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Html.h"
#include "simulator/views/ReadChromeTrace.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/TimelinePicture.h"
#include "tools/schedc/Cli.h"

#include "llvm/Support/Path.h"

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
    else if (!request.outputPath.empty())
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
  const dsl::Arguments arguments =
      kindOf(**file) == SourceKind::Script
          ? dsl::Arguments{shape.ranks, shape.microbatches, flags.rivalChunks}
          : dsl::Arguments{.chunks = flags.rivalChunks};
  llvm::Expected<Source> rival = readSource(*file, arguments, report.warnings);
  if (!rival)
    return rival.takeError();
  return simulatedTrack(*rival, job.costs.recut(rival->shape().stages()));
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

llvm::Error drawPage(Job job, const Request &request, const DrawFlags &flags, Report &report) {
  std::vector<Track> tracks;
  if (!flags.rival.empty() || !flags.tracePath.empty()) {
    llvm::Expected<Track> other =
        flags.rival.empty() ? measuredTrack(job, flags.tracePath) : rivalTrack(job, flags, report);
    if (!other)
      return other.takeError();
    // The default costs are not in seconds, so they would predict nothing.
    if (other->isMeasured && request.costsPath.empty())
      job.costs = meanCostsOf(other->timeline);
    tracks.push_back(std::move(*other));
  }
  llvm::Expected<Track> own = simulatedTrack(job.source, job.costs);
  if (!own)
    return own.takeError();
  tracks.insert(tracks.begin(), std::move(*own));
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    writeHtml(tracks, out);
    return llvm::Error::success();
  });
}

llvm::Error runDraw(const Request &request, const DrawFlags &flags, Report &report) {
  const bool asGraph = flags.asGraph;
  const bool hasFile = !request.outputPath.empty() && request.outputPath != "-";
  const llvm::StringRef path = hasFile   ? llvm::StringRef(request.outputPath)
                               : asGraph ? "graph.dot"
                                         : "";
  const std::string extension = llvm::sys::path::extension(path).lower();
  const std::optional<PictureFormat> format = pictureFormatOf(path);
  const bool asPage = extension == ".html" || extension == ".htm";
  if (hasFile && !format && (asGraph || (!asPage && extension != ".json")))
    return refuse({Code::Usage,
                   text("cannot draw into {0}: its name must end in {1}", quote(request.outputPath),
                        asGraph ? ".dot, .svg or .png" : ".dot, .svg, .png, .html or .json")});
  if (!asPage && !(flags.rival.empty() && flags.tracePath.empty()))
    return refuse({Code::Usage, "--against and --measured need a page: give -o FILE.html"});

  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return asGraph && format ? drawFailure(job.takeError(), request, *format, report)
                             : job.takeError();
  if (asPage)
    return drawPage(std::move(*job), request, flags, report);
  if (format)
    if (llvm::Error error = checkDrawable(*job->source.schedule()))
      return error;
  llvm::Expected<Timeline> timeline = timelineOf(job->source, job->costs);
  if (!timeline)
    return timeline.takeError();

  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) -> llvm::Error {
    if (format && asGraph)
      return drawDependencies(job->source.schedule(), *timeline, *format, out);
    if (format) {
      llvm::Expected<Figures> figures = simulate(job->source, job->costs);
      return figures ? drawTimeline(*timeline, *figures, *format, out) : figures.takeError();
    }
    if (hasFile)
      writeChromeTrace(*timeline, out);
    else
      drawInTerminal(*timeline, terminalStyle(report), out);
    return llvm::Error::success();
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
