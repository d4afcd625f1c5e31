// The commands of `schedc`, and what their flags say.
#pragma once

#include "dsl/Load.h"
#include "simulator/Simulate.h"
#include "tools/common/Report.h"

namespace schedc {

/// The flags that several commands take.
struct Request {
  std::vector<std::string> sources;
  dsl::Arguments shape;
  std::string costsPath;
  double memoryLimit = Costs::unlimited;
  std::string outputPath;
};

/// A verified source, and costs for its stages.
struct Job {
  Source source;
  Costs costs;
  /// Null for the default costs.
  SourcePtr costsFile = {};
};

/// Null if the request names none.
llvm::Expected<SourcePtr> openCosts(const Request &request);
llvm::Expected<Job> loadJob(const Request &request, Report &report,
                            BadTransfers badTransfers = BadTransfers::Refuse);

void reportShape(const Shape &shape, Report &report);
/// The table by rank, and the same in JSON.
void reportFigures(const Figures &figures, Report &report);

llvm::Error runList(Report &report);
llvm::Error runSim(const Request &request, Report &report);
llvm::Error runCompare(const Request &request, Report &report);

} // namespace schedc
