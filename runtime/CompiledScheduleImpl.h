#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"
#include "schedc/CompiledSchedule.h"

namespace schedc {

/// Lowering waits for the Pipeline, since the collectives depend on its mesh.
struct CompiledSchedule::Impl {
  Source source;
  Costs costs;
};

} // namespace schedc
