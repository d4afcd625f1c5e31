// Lets a linear layer's W multiply straight into its weight's `.grad`.
#pragma once

#include "runtime/execute/Frontend.h"

namespace schedc {

/// Autograd makes a gradient as large as the weight, and then adds it to `.grad`. Afterwards `node`
/// does both in one kernel, if it is a matrix product and nothing could tell the difference when it
/// runs. Only its edges to weights may be valid.
void fuseAccumulation(Node &node, const Frontend &frontend);

} // namespace schedc
