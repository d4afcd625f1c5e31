// Actions, and the messages between them.
#pragma once

#include "compiler/Verb.h"

#include <string>

namespace schedc {

/// Packed to fit one register: large schedules are bound by the memory that they touch.
struct Action {
  constexpr Action() : Action(0, Pass::Forward, 0) {}
  constexpr Action(int stage, Pass pass, int microbatch)
      : stage(stage), pass(pass), microbatch(microbatch) {}

  /// Room for a little more than `limits::stages`.
  int stage : 24;
  Pass pass;
  int microbatch;

  bool operator==(const Action &) const = default;
  constexpr const Verb &verb() const { return verbOf(pass); }
  constexpr Action as(Pass other) const { return {stage, other, microbatch}; }
  /// "2I5".
  std::string str() const {
    return std::to_string(stage) + letterOf(pass) + std::to_string(microbatch);
  }
};

/// The tensors that one action hands to another along an edge: a forward's outputs, or their
/// gradients. A backward is named as B here, whether or not it is split.
struct Message {
  Action producer;
  Action consumer;

  bool operator==(const Message &) const = default;
  bool isGradient() const { return producer.pass != Pass::Forward; }
  /// The stage whose output this is, or is the gradient of.
  int earlierStage() const { return isGradient() ? consumer.stage : producer.stage; }
  int laterStage() const { return isGradient() ? producer.stage : consumer.stage; }
};

} // namespace schedc
