#include "tools/schedc/Drawing.h"

#include "simulator/views/Terminal.h"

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

/// Null for the terminal.
llvm::Expected<View> viewOf(const Request &request, Subject subject) {
  if (!Report::isStandardOutput(request.outputPath))
    return viewFor(request.outputPath, subject);
  return subject == Subject::Dependencies ? viewFor("graph.dot", subject) : View();
}

llvm::Error deliver(llvm::ArrayRef<Track> tracks, Subject subject, const Request &request,
                    Report &report) {
  return attempt([&] {
    const View view = orAbandon(viewOf(request, subject));
    const Scene scene = orAbandon(Scene::of(tracks, request.view));
    orAbandon(report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
      return view ? view(scene, out) : drawInTerminal(scene, terminalStyle(report), out);
    }));
  });
}

} // namespace

llvm::Error checkDrawingPath(const Request &request, Subject subject) {
  return viewOf(request, subject).takeError();
}

llvm::Error deliverDrawing(llvm::ArrayRef<Track> tracks, const Request &request, Report &report) {
  return deliver(tracks, tracks.size() == 1 ? Subject::Timeline : Subject::TwoTimelines, request,
                 report);
}

llvm::Error deliverGraph(const Track &track, const Request &request, Report &report) {
  return deliver(track, Subject::Dependencies, request, report);
}

} // namespace schedc
