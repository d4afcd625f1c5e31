// Random schedules with graphs, copies, slices and every recipe.
#pragma once

#include "tests/compiler/reference/Generate.h"
#include "tests/compiler/reference/GraphJudge.h"

namespace reference {

/// A sound one. One in eight has no backward.
Graph soundGraph(Generator &generator, int ranks);

/// Moves, swaps, drops, repeats or renumbers a cell, or changes its verb, within its row.
void mutate(Generator &generator, Graph &graph);

/// In quarters, zero included, so that sums are exact and ties are common.
Prices randomPrices(Generator &generator, const Graph &graph);

} // namespace reference
