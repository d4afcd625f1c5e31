// Parses a `.sched` file. docs/language.md has the grammar.
#pragma once

#include "dsl/Ast.h"

namespace schedc::dsl {

/// Finds every error that does not depend on the shape, in branches that are never taken too.
llvm::Expected<Script> parse(const SourcePtr &file);

} // namespace schedc::dsl
