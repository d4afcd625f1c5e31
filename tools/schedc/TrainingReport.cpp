#include "tools/schedc/TrainingReport.h"

namespace schedc {

using namespace planner;

std::string headlineOf(const Training &training) {
  return text("{0}B parameters on {1} x {2}, {3} of {4} a step, {5}",
              number(training.model.parameters() / 1e9, 3), training.gpus, training.gpu.name,
              counted(training.globalBatch, "sequence"), counted(training.sequence, "token"),
              wordFor(training.precision));
}

} // namespace schedc
