#include "tools/schedc/TrainingReport.h"

namespace schedc {

using namespace planner;

std::string headlineOf(const Training &training) {
  const auto billions = [](double parameters) { return number(parameters / 1e9, 3) + "B"; };
  const double predicting = training.model.predictionParameters();
  const std::string size =
      billions(training.model.parameters()) + " parameters" +
      (predicting > 0 ? text(" and {0} for prediction", billions(predicting)) : "");
  return text("{0} on {1} x {2}, {3} of {4} a step, {5}", size, training.gpus, training.gpu.name,
              counted(training.globalBatch, "sequence"), counted(training.sequence, "token"),
              wordFor(training.precision));
}

} // namespace schedc
