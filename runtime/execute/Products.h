// Puts off the weight's half of LibTorch's matrix products and convolutions.
#pragma once

#include "runtime/execute/Frontend.h"

namespace schedc {

/// Serves one graph, whose products may share an operand, as queries, keys and values do.
class Products {
public:
  explicit Products(const Frontend &frontend);

  /// Null unless the node is a product and one of its factors is among `fork.weights`.
  std::shared_ptr<Postponement> postpone(const Fork &fork);

  class Activations;

private:
  const Frontend &frontend;
  std::shared_ptr<Activations> activations;
};

} // namespace schedc
