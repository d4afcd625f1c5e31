#include "tools/schedc/Cli.h"

#include "compiler/formats/Numbers.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {

Cli::Cli(Report &report)
    : report(report),
      app("schedc proves, simulates, draws and compiles pipeline schedules.", "schedc") {
  app.require_subcommand(1);
  app.footer("SOURCE is a library name, a .sched file, a PyTorch schedule CSV or a program.\n\n"
             "Example:\n  schedc draw 1f1b -p 4 -m 8");
}

CLI::App &Cli::add(const char *name, const char *purpose, const char *example, Command command) {
  CLI::App &result = *app.add_subcommand(name, purpose);
  result.footer(text("Example:\n  schedc {0} {1}", name, example));
  result.add_flag("--json", report.isJson, "Print one JSON object, on failure too");
  result.callback([this, command = std::move(command)] { chosen = command; });
  return result;
}

CLI::App &Cli::addWithSource(const char *name, const char *purpose, const char *example,
                             Command command, ShapeRanges *ranges) {
  CLI::App &result = add(name, purpose, example, std::move(command));
  result
      .add_option_function<std::string>(
          "SOURCE", [this](const std::string &source) { request.sources = {source}; },
          "A library name, a .sched file, a PyTorch CSV or a program; - for standard input")
      ->required();
  addShapeAndCosts(result, ranges);
  return result;
}

void Cli::addShapeAndCosts(CLI::App &command, ShapeRanges *ranges) {
  addShapeFlags(command, request.shape, ranges);
  command.add_option("--costs", request.costsPath, "Times and sizes, in JSON (default: all 1)")
      ->type_name("FILE");
}

void Cli::addMemoryLimit(CLI::App &command) {
  addSizeFlag(command, "--memory-limit", request.memoryLimit,
              "The most that a rank may hold, in the costs' unit; for bytes also as in 75GiB")
      ->each([this](const std::string &word) {
        request.limitHasUnit = !word.empty() && llvm::isAlpha(word.back());
      });
  addMemoryUnit(command);
}

void Cli::addMemoryUnit(CLI::App &command) {
  if (!command.get_option_no_throw("--memory-unit"))
    addFlagReadBy(
        readMemoryUnit, command, "--memory-unit", request.view.memoryUnit,
        "bytes, MiB, GiB...: what sizes are printed in, and what costs with no unit are in")
        ->type_name("UNIT");
}

void Cli::addViewFlags(CLI::App &command) {
  ViewOptions &view = request.view;
  addFlagReadBy(readWindow, command, "--window", view.window,
                "Draw only this time, in the numbers of the axis; either end may be left out")
      ->type_name("A..B");
  command.add_flag("--full", view.isFull, "Draw every action, however large the picture becomes");
  command.add_option("--title", view.title, "Replaces the schedule's name and shape");
  addFlagReadBy(readTimeUnit, command, "--time-unit", view.timeUnit,
                "s, ms, us or ns: what times are printed in, and what costs with no unit are in")
      ->type_name("UNIT");
  addMemoryUnit(command);
}

void Cli::addOutput(CLI::App &command, const char *help) {
  command.add_option("-o,--output", request.outputPath, help)->type_name("FILE");
}

llvm::Error Cli::run(llvm::ArrayRef<const char *> words) {
  llvm::Expected<bool> hasWork = parseCommandLine(app, words, report);
  if (!hasWork)
    return hasWork.takeError();
  return *hasWork ? chosen() : llvm::Error::success();
}

} // namespace schedc
