#include "planner/models/Model.h"

#include <algorithm>

namespace schedc::planner {
namespace {

double parametersOf(const std::vector<Layer> &layers, int hidden) {
  double sum = 0;
  for (const Layer &layer : layers)
    sum += layer.parameters(hidden);
  return sum;
}

} // namespace

double Mixer::parameters() const {
  double sum = 0;
  for (const Matrix &matrix : matrices)
    sum += 1.0 * matrix.inputs * matrix.outputs;
  return sum;
}

double Mlp::parameters(int hidden) const {
  const double matrices = isGated ? 3 : 2;
  const double routedWidth = latentWidth > 0 ? latentWidth : hidden;
  return hidden * (matrices * width + experts + 2.0 * latentWidth) +
         matrices * routedWidth * experts * expertWidth;
}

double VisionTower::parameters() const { return parametersOf(layers, hidden) + otherParameters; }

int Model::experts() const {
  int most = 0;
  for (const Layer &layer : layers)
    most = std::max(most, layer.mlp.experts);
  return most;
}

double Model::parameters() const {
  return parametersOf(layers, hidden) + hidden * ((isTied ? 1.0 : 2.0) * vocabulary + positions) +
         (visionTower ? visionTower->parameters() : 0) + otherParameters;
}

double Model::predictionParameters() const {
  return parametersOf(predictionLayers, hidden) +
         2.0 * hidden * hidden * static_cast<double>(predictionLayers.size());
}

} // namespace schedc::planner
