// The true optimum of a small problem. It shares no code with the tuner.
#pragma once

#include "tuner/Problem.h"

namespace schedc::test {

/// Tries every order of every row, with every recipe that the problem allows. Messages must have no
/// size. It is infinite if nothing fits.
double optimumOf(const TuningProblem &problem);

/// Simulates every combination of rows, whatever their order of microbatches, with overlapped
/// cells too if they can gain. Only for the very smallest chains, and without evictions.
double optimumBySimulation(const TuningProblem &problem);

} // namespace schedc::test
