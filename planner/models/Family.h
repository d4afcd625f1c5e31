// The description of a family of models, with all that it takes from others by `like`.
#pragma once

#include "planner/models/Value.h"

namespace schedc::planner {

/// The values of `model_type` that have a file in planner/families.
std::vector<llvm::StringRef> builtInFamilies();

/// The file of the built-in family that `name` names. Abandons if there is none.
SourcePtr builtInFamily(const Value &name);

class Family {
public:
  /// Abandons on bad input.
  explicit Family(const SourcePtr &source);

  Value operator[](llvm::StringRef key) const { return Value(file, merged)[key]; }

private:
  JsonFile file;
  llvm::json::Value merged;
};

} // namespace schedc::planner
