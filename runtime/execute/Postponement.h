// A node's way of leaving its weights' gradients to W.
#pragma once

#include "runtime/execute/Autograd.h"

namespace schedc {

/// A node that I has to run, with edges that lead to weights alone.
struct Fork {
  NodePointer node;
  /// For each of the node's edges, its end if that leads to weights alone; else an invalid edge.
  autograd::edge_list weights;
};

/// Made before I. While it lives, its node does not compute the gradients of `fork.weights`, but
/// keeps what W needs for them. Whatever it keeps is `owned`.
class Postponement {
public:
  explicit Postponement(Fork fork) : fork(std::move(fork)) {}
  virtual ~Postponement() = default;
  Postponement(const Postponement &) = delete;
  Postponement &operator=(const Postponement &) = delete;

  /// After I: adds what W has to run.
  virtual void leaveFor(Roots &weightRoots) = 0;
  /// What makes the node compute the gradients after all, if anything does. Some come to light only
  /// during I.
  virtual std::string obstacle() const = 0;

  const Fork fork;
};

} // namespace schedc
