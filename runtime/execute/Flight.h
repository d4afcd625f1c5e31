// A stage's part in a microbatch, from the first that is known of it to its B or W.
#pragma once

#include "runtime/execute/Checkpoint.h"
#include "runtime/execute/Messenger.h"
#include "runtime/execute/Offload.h"
#include "runtime/execute/Tape.h"
#include "schedc/Pipeline.h"

namespace schedc {

/// What a forward starts from. None of it has a history.
struct ForwardInputs {
  /// Of all edges, end to end; or the batch's, for a stage that takes data.
  Payload payload;
  llvm::SmallVector<bool, 8> needsGradient;
  std::vector<InputEdge> edges;
  /// What the piece before it in its sequence has left, and which of those need a gradient.
  Carried carried;
  std::set<std::string> carriedWithGradient;
};

struct Flight {
  /// Its end of an edge.
  struct Port {
    /// Outputs or gradients that a stage of this same rank has handed over.
    Payload handed;
    PayloadSpec handedSpec;
    /// Of the gradients that go back along the edge.
    PayloadSpec gradientSpec;
  };

  explicit Flight(int stage) : tape(stage) {}

  /// By the stage at the other end. A receive refers to its entry, so that must not move.
  std::map<int, Port> ports;
  /// Filled in until F, and kept from there until R.
  ForwardInputs inputs;
  Tape tape;
  /// The gradient of the loss, for a stage that has one.
  Tensors seed;
  /// How many of the tape's inputs are carried, and the gradients of what it left for the next
  /// piece. Both come last, and in the order of their names.
  size_t carriedInputs = 0;
  Tensors carriedGradients;

  /// From I to W: see `Frontend::WeightWork`.
  std::function<void()> weightWork;

  std::optional<Checkpoint> checkpoint;
  SavedTensors saved;
  std::optional<Offload> offload;
};

} // namespace schedc
