// The formulas in which a family says what a config's keys mean. docs/models.md has the grammar.
#pragma once

#include "planner/models/Value.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc::planner {

struct Formula {
  /// An operator or a function as it is spelt, or else "name" or "constant".
  llvm::StringRef operation;
  std::vector<Formula> operands = {};
  /// The constant, or the name of a key or a member.
  llvm::json::Value literal = nullptr;
};

/// The result refers to the text of `source`. Abandons on bad input.
Formula parseFormula(const Value &source);

using LookUp = llvm::function_ref<Value(llvm::StringRef name)>;

/// A value that is only handed on keeps its place, so a complaint about it names the config's own
/// key. One that is worked out has the place of `source`. Abandons on bad input.
Value evaluate(const Formula &formula, const Value &source, LookUp lookUp);

/// Null, false, 0, and an empty list or object are false. Abandons on a string.
bool isTrue(const Value &value);

} // namespace schedc::planner
