// Evaluates expressions, within a budget of steps.
#pragma once

#include "dsl/Ast.h"

namespace schedc::dsl {

/// Abandons on overflow, on division by zero, and when the budget is spent.
class Calculator {
public:
  Calculator(const Script &script, int64_t budget)
      : file(script.provenance.file), values(script.variableCount), budget(budget),
        stepsLeft(budget) {}

  int64_t &operator[](Variable variable) { return values[variable]; }

  /// Most operands are leaves, which are worth keeping out of the recursion.
  int64_t operator()(const Expr *expr) {
    if (expr->kind == Expr::Kind::Read)
      return values[expr->value];
    return expr->kind == Expr::Kind::Literal ? expr->value : compute(*expr);
  }

  /// Pays for `steps` of work done at `offset`.
  void spend(uint32_t offset, int64_t steps = 1) {
    if ((stepsLeft -= steps) < 0)
      failOverBudget(offset);
  }

private:
  int64_t compute(const Expr &expr);
  int64_t arithmetic(const Expr &expr, int64_t left, int64_t right) const;
  int64_t call(const Expr &expr);
  [[noreturn]] void failArithmetic(const Expr &expr, bool dividesByZero) const;
  [[noreturn]] void failOverBudget(uint32_t offset) const;

  SourcePtr file;
  std::vector<int64_t> values;
  int64_t budget;
  int64_t stepsLeft;
};

} // namespace schedc::dsl
