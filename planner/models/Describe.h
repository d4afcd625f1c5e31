// A model's layers in words, so that a user can see how a config was read.
#pragma once

#include "planner/models/Model.h"

namespace schedc::planner {

/// For each layer, such as "sliding 128, 4 of 32 experts" or "mamba, no MLP".
std::vector<std::string> describeLayers(const Model &model);

} // namespace schedc::planner
