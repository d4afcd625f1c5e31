// All that `plan` does between its flags and its output.
#pragma once

#include "planner/Plan.h"
#include "planner/request/Request.h"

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
  std::optional<Trainer> trainer;
  Margin margin;
  /// As in `PlanOptions`.
  std::function<void(const PlanProgress &)> onProgress;
  const std::atomic<bool> *stop = nullptr;
};

Flags flagsOf(PlanRequest &request);

struct PlanAnswer {
  Training training;
  Planning planning;
};

llvm::Expected<PlanAnswer> answer(const PlanRequest &request, Warnings &warnings);

} // namespace schedc::planner
