// What each name means at the parser's current place.
#pragma once

#include "dsl/Ast.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringMap.h"

namespace schedc::dsl {

/// A variable, or a function if it has a body.
struct Meaning {
  /// A function's parameters are this variable and the ones after it.
  Variable variable = 0;
  const Expr *body = nullptr;
  size_t parameterCount = 0;
};

/// A later definition hides an earlier one until its own block ends.
class Scopes {
public:
  void define(llvm::StringRef name, Meaning meaning) {
    meanings[name].push_back(meaning);
    order.push_back(name);
  }

  const Meaning *find(llvm::StringRef name) const {
    const auto found = meanings.find(name);
    return found == meanings.end() || found->second.empty() ? nullptr : &found->second.back();
  }

  llvm::ArrayRef<llvm::StringRef> visibleNames() const { return order; }

  /// What is defined while the result lives is forgotten afterwards.
  [[nodiscard]] auto open() {
    return llvm::make_scope_exit([this, size = order.size()] {
      for (; order.size() > size; order.pop_back())
        meanings[order.back()].pop_back();
    });
  }

private:
  llvm::StringMap<std::vector<Meaning>> meanings;
  std::vector<llvm::StringRef> order;
};

} // namespace schedc::dsl
