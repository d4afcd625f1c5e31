// All that `plan` does between its flags and its output.
#pragma once

#include "planner/Plan.h"
#include "planner/Request.h"

namespace schedc::planner {

struct PlanRequest {
  TrainingRequest training;
  LayoutRequest layout;
  Grain grain = Grain::Layers;
  int rows = PlanOptions().rows;
  bool tunes = true;
  /// `--recompute` or `--offload` stood without a value.
  bool mayRecompute = false;
  bool mayOffload = false;
};

Flags flagsOf(PlanRequest &request);

struct PlanAnswer {
  Training training;
  Planning planning;
};

llvm::Expected<PlanAnswer> answer(const PlanRequest &request, Warnings &warnings);

} // namespace schedc::planner
