// The `schedc` command: its commands, in the order that `--help` shows them.

#include "tools/schedc/Cli.h"

namespace schedc {
namespace {

void addInspectingCommands(Cli &cli) {
  cli.add("list", "Show the library of schedules", "", [&] { return runList(cli.report); });

  addCheckCommand(cli);

  addSimCommand(cli);

  CLI::App &compare =
      cli.add("compare", "Rank the library, or the sources given, on one model",
              "-p 4 -m 16 --memory-limit 4", [&] { return runCompare(cli.request, cli.report); });
  compare.add_option("SOURCE", cli.request.sources,
                     "The schedules to compare (default: the library)");
  cli.addShapeAndCosts(compare);
  cli.addMemoryLimit(compare);
}

llvm::Error run(llvm::ArrayRef<const char *> words, Report &report) {
  Cli cli(report);
  addInspectingCommands(cli);
  addExplainCommand(cli);
  addDrawCommand(cli);
  addCompileCommand(cli);
  addTuneCommand(cli);
  addEstimateCommand(cli);
  addPlanCommand(cli);
  return cli.run(words);
}

} // namespace
} // namespace schedc

int main(int argc, const char **argv) { return schedc::runProgram(argc, argv, schedc::run); }
