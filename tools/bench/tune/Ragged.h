// The benchmark of unequal microbatches.
#pragma once

#include "tools/bench/tune/Cases.h"
#include "tuner/Tune.h"

namespace schedc::bench {

/// Prints our makespans over the peer's: tuned with `options`, the same with split backwards, and
/// tuned as the runtime does for one step, with the time that this takes.
llvm::Error runRagged(llvm::ArrayRef<ReferenceCase> cases, const TuningOptions &options,
                      bool listsCases);

} // namespace schedc::bench
