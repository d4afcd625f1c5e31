// Gives the names in a family's formulas their values, for one config and one place in its model.
#pragma once

#include "planner/models/Value.h"

#include "llvm/ADT/StringMap.h"

namespace schedc::planner {

/// A name is the first of these that has it: what `define` has set, a member of a section of the
/// family, a key of the config, a default. Otherwise it is null. Abandons on bad input.
class Scope {
public:
  Scope(Value keys, Value defaults) : keys(std::move(keys)), defaults(std::move(defaults)) {}

  /// A scope in which the members of `section` are names too, ahead of this one's.
  Scope within(const Value &section) const;
  Scope &define(llvm::StringRef name, const Value &value);

  /// A string is a formula, and anything else stands for itself.
  Value evaluate(const Value &entry);
  Value operator[](llvm::StringRef name);

private:
  Value workOut(llvm::StringRef name, const Value &entry);

  Value keys;
  Value defaults;
  /// The innermost is the last.
  std::vector<Value> sections;
  llvm::StringMap<Value> defined;
  llvm::StringMap<Value> workedOut;
  std::vector<llvm::StringRef> underWay;
};

} // namespace schedc::planner
