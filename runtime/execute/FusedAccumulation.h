// Lets a backward add straight into a weight's `.grad`.
//
// Autograd makes a gradient as large as the weight, and then adds it to `.grad`. A fused node
// spares that tensor and the passes over it, if nothing could tell the difference when it runs.
#pragma once

#include "runtime/execute/Frontend.h"

namespace schedc {

/// Fuses `node` if it is a matrix product. Only its edges to weights may be valid.
void fuseProduct(Node &node, const Frontend &frontend);

/// Fuses every embedding in the graph behind `roots`. Each then touches only the rows of its
/// tokens, and not the whole table.
void fuseEmbeddings(const autograd::edge_list &roots, const Frontend &frontend);

} // namespace schedc
