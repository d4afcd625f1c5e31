#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"
#include "dsl/Evaluate.h"
#include "schedc/CompiledSchedule.h"

namespace schedc {

/// The Pipeline lowers and proves the program that runs, since the collectives depend on its mesh.
struct CompiledSchedule::Impl {
  Source source;
  Costs costs;
  double memoryLimit = Costs::unlimited;
  /// No costs were given, so `costs` are the default ones.
  bool areCostsAssumed = false;
  /// What `source` was read from, to read it again for another count of microbatches.
  SourcePtr file = {};
  dsl::Arguments arguments = {};
};

/// `costs` is null for the default ones. Throws the compiler's diagnostic as an Error.
CompiledSchedule compileSchedule(const SourcePtr &file, const dsl::Arguments &arguments,
                                 const SourcePtr &costs, double memoryLimit);
/// The same schedule for another count of microbatches, proved anew.
CompiledSchedule withMicrobatches(const CompiledSchedule &schedule, int64_t microbatches);

} // namespace schedc
