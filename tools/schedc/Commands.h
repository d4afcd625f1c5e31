// The commands of `schedc`, and what their flags say.
#pragma once

#include "dsl/Load.h"
#include "simulator/Simulate.h"
#include "simulator/views/ViewOptions.h"
#include "tools/common/Report.h"

namespace schedc {

/// The flags that several commands take.
struct Request {
  std::vector<std::string> sources;
  dsl::Arguments shape;
  std::string costsPath;
  double memoryLimit = Costs::unlimited;
  /// A limit with a unit says that the costs are in bytes.
  bool limitHasUnit = false;
  std::string outputPath;
  ViewOptions view;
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
/// Gives `costs` the unit of memory that the flags name or imply.
llvm::Error applyMemoryUnit(const Request &request, Costs &costs);
llvm::Expected<Job> loadJob(const Request &request, Report &report,
                            BadTransfers badTransfers = BadTransfers::Refuse);

void reportShape(const Shape &shape, Report &report);
/// The table by rank, and the same in JSON.
void reportFigures(const Figures &figures, const Unit &memoryUnit, Report &report);

llvm::Error runList(Report &report);
llvm::Error runCompare(const Request &request, Report &report);

} // namespace schedc
