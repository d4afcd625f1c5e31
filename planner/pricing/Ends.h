// The prices of what stands before and after the layers, of a model and of a stage.
#pragma once

#include "planner/pricing/Pricer.h"

namespace schedc::planner {

Load priceEmbedding(const Pricer &pricer);

/// The last norm, the projection to the vocabulary and the loss: once for the next token, and once
/// for each prediction layer. It leaves out the state of its matrix.
Load priceHead(const Pricer &pricer);

/// The state of a matrix with a row for each word.
Load priceTable(const Pricer &pricer);

/// Each prediction layer first joins the residual stream with the embedding of a later token.
Load priceJoins(const Pricer &pricer);

/// What it costs a stage to pass on tensors that each take `transfer` seconds.
Load priceHandover(const Pricer &pricer, double transfer);

} // namespace schedc::planner
