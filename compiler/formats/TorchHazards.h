// What PyTorch's runtime accepts without a word, and then trains wrongly or fails on.
#pragma once

#include "compiler/Program.h"
#include "compiler/proof/VerifySchedule.h"

namespace schedc {

/// PyTorch keeps losses in the order in which they were made, and fetches them by microbatch.
std::optional<Diagnostic> checkLastStageOrder(const SoundSchedule &schedule);

/// Warns of every hazard in `written`, and drops its transfers within one rank, which mean
/// nothing. Requires `checkOwnership`.
void reviewForTorch(Program &written, const SoundSchedule &schedule, Warnings &warnings);

} // namespace schedc
