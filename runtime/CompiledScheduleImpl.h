#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"
#include "schedc/CompiledSchedule.h"

namespace schedc {

/// The Pipeline lowers and proves the program that runs, since the collectives depend on its mesh.
struct CompiledSchedule::Impl {
  Source source;
  Costs costs;
  double memoryLimit = Costs::unlimited;
};

} // namespace schedc
