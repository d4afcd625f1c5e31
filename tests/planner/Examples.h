// Jobs and shortcuts for the planner's tests.
#pragma once

#include "dsl/Load.h"
#include "planner/Plan.h"
#include "planner/models/ReadModel.h"
#include "tests/support/Files.h"

#include <gmock/gmock.h>

namespace schedc::planner {

using testing::HasSubstr;

inline SourcePtr fileOf(const std::string &text) {
  return std::make_shared<const SourceFile>(SourceFile{"mine.json", text});
}

inline std::string modelPath(const std::string &name) {
  return test::projectPath("examples/models/" + name + ".json");
}

inline Training trainingOf(const std::string &model, int gpus, int globalBatch,
                           int sequence = 8192) {
  return {orAbandon(loadModel(modelPath(model))), orAbandon(loadGpu("h100-80gb")), gpus,
          globalBatch, sequence};
}

inline Forecaster::SourceRef scheduleOf(llvm::StringRef name, int ranks, int microbatches) {
  Warnings warnings;
  return std::make_shared<const Source>(
      orAbandon(loadSource(name, {ranks, microbatches}, warnings)));
}

/// With the even split.
inline Estimate estimateOf(const Training &training, const Layout &layout,
                           llvm::StringRef schedule = "1f1b") {
  const auto source = scheduleOf(schedule, layout.pipeline, layout.microbatches(training));
  return orAbandon(estimate(training, workloadOf(training, layout),
                            evenSplit(training.model.depth(), source->shape().stages()), *source));
}

/// "line: code: message", or "accepted".
inline std::string verdictOn(llvm::Error error) {
  if (!error)
    return "accepted";
  const Diagnostic failure = diagnosticOf(std::move(error));
  return text("{0}: {1}: {2}", failure.where ? failure.where.line() : 0, nameOf(failure.code),
              failure.fullMessage());
}

} // namespace schedc::planner
