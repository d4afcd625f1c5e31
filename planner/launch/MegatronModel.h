// The model that a Megatron-LM job's flags describe. Both functions abandon.
#pragma once

#include "planner/launch/Arguments.h"

namespace schedc::planner {

/// With Megatron-LM's defaults for absent flags, and without prediction layers, norms and biases.
/// It refuses the kinds of layer that only a config describes well enough.
Model modelOf(Arguments &arguments);

/// Refuses flags that are those of another model.
void checkSizes(Arguments &arguments, const Model &model);

} // namespace schedc::planner
