#include "simulator/views/ChromeTrace.h"
#include "simulator/views/DependencyGraph.h"
#include "simulator/views/Terminal.h"
#include "simulator/views/TimelinePicture.h"
#include "tools/schedc/Cli.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Path.h"

#include <sys/ioctl.h>
#include <unistd.h>

namespace schedc {
namespace {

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

llvm::Error runDraw(const Request &request, bool asGraph, Report &report) {
  const bool hasFile = !request.outputPath.empty() && request.outputPath != "-";
  const std::string extension = hasFile   ? llvm::sys::path::extension(request.outputPath).lower()
                                : asGraph ? ".dot"
                                          : "";
  const std::optional<PictureFormat> format =
      llvm::StringSwitch<std::optional<PictureFormat>>(extension)
          .Cases(".dot", ".gv", PictureFormat::Dot)
          .Case(".svg", PictureFormat::Svg)
          .Case(".png", PictureFormat::Png)
          .Default(std::nullopt);
  if (hasFile && !format && (asGraph || extension != ".json"))
    return refuse({Code::Usage,
                   text("cannot draw into {0}: its name must end in {1}", quote(request.outputPath),
                        asGraph ? ".dot, .svg or .png" : ".dot, .svg, .png or .json")});

  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return asGraph && format ? drawFailure(job.takeError(), request, *format, report)
                             : job.takeError();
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
  const auto asGraph = std::make_shared<bool>();
  CLI::App &draw = cli.addWithSource(
      "draw", "Draw a schedule's timeline or its dependencies", "zbv -p 4 -m 8 -o zbv.svg",
      [&cli, asGraph] { return runDraw(cli.request, *asGraph, cli.report); });
  cli.addOutput(draw, "A .dot, .svg or .png picture, or a .json trace (default: the terminal)");
  draw.add_flag("--graph", *asGraph,
                "Draw the dependencies, with the critical path or a deadlock's cycle");
}

} // namespace schedc
