// What a command uses to declare itself and its flags.
#pragma once

#include "tools/common/CommandLine.h"
#include "tools/schedc/Commands.h"

namespace schedc {

class Cli {
public:
  using Command = std::function<llvm::Error()>;

  explicit Cli(Report &report);

  /// Adds a command with `--json`. `example` is its arguments in the example of its `--help`.
  CLI::App &add(const char *name, const char *purpose, const char *example, Command command);
  /// The same, with SOURCE, SHAPE and `--costs`. With `ranges`, SHAPE may have those.
  CLI::App &addWithSource(const char *name, const char *purpose, const char *example,
                          Command command, ShapeRanges *ranges = nullptr);

  /// These flags fill in `request`.
  void addShapeAndCosts(CLI::App &command, ShapeRanges *ranges = nullptr);
  /// With `--memory-unit`.
  void addMemoryLimit(CLI::App &command);
  void addMemoryUnit(CLI::App &command);
  /// `--window`, `--full`, `--title`, `--time-unit` and `--memory-unit`, for `deliverDrawing`.
  void addViewFlags(CLI::App &command);
  void addOutput(CLI::App &command, const char *help);

  /// Runs the command that `words` choose.
  llvm::Error run(llvm::ArrayRef<const char *> words);

  Report &report;
  Request request;

private:
  CLI::App app;
  Command chosen;
};

void addCheckCommand(Cli &cli);
void addSimCommand(Cli &cli);
void addCompileCommand(Cli &cli);
void addDrawCommand(Cli &cli);
void addExplainCommand(Cli &cli);
void addTuneCommand(Cli &cli);
void addEstimateCommand(Cli &cli);
void addPlanCommand(Cli &cli);

} // namespace schedc
