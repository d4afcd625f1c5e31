#include "dsl/Calculator.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace schedc::dsl {

using Kind = Expr::Kind;

int64_t Calculator::compute(const Expr &expr) {
  spend(expr.offset, std::ssize(expr.operands));
  const auto operand = [&](int index) { return (*this)(expr.operands[index]); };
  switch (expr.kind) {
  case Kind::Call:
    return call(expr);
  case Kind::Negate:
    return arithmetic(expr, 0, operand(0));
  case Kind::Not:
    return operand(0) == 0;
  case Kind::And:
    return operand(0) != 0 && operand(1) != 0;
  case Kind::Or:
    return operand(0) != 0 || operand(1) != 0;
  case Kind::Conditional:
    return operand(operand(0) != 0 ? 1 : 2);
  case Kind::Min:
  case Kind::Max: {
    int64_t extreme = operand(0);
    for (const Expr *other : llvm::drop_begin(expr.operands)) {
      const int64_t value = (*this)(other);
      extreme = expr.kind == Kind::Min ? std::min(extreme, value) : std::max(extreme, value);
    }
    return extreme;
  }
  default: {
    const int64_t left = operand(0);
    return arithmetic(expr, left, operand(1));
  }
  }
}

int64_t Calculator::arithmetic(const Expr &expr, int64_t left, int64_t right) const {
  int64_t result = 0;
  bool overflows = false;
  switch (expr.kind) {
  case Kind::Add:
    overflows = llvm::AddOverflow(left, right, result);
    break;
  case Kind::Negate:
  case Kind::Subtract:
    overflows = llvm::SubOverflow(left, right, result);
    break;
  case Kind::Multiply:
    overflows = llvm::MulOverflow(left, right, result);
    break;
  case Kind::Divide:
  case Kind::Remainder: {
    if (right == 0)
      failArithmetic(expr, /*dividesByZero=*/true);
    if (right == -1) { // The one divisor with which the machine's division can trap.
      overflows = expr.kind == Kind::Divide && llvm::SubOverflow(int64_t{0}, left, result);
      break;
    }
    const int64_t remainder = left % right;
    const bool roundedUp = remainder != 0 && (remainder < 0) != (right < 0);
    if (expr.kind == Kind::Divide)
      return left / right - (roundedUp ? 1 : 0);
    return remainder + (roundedUp ? right : 0);
  }
  case Kind::Gcd:
    overflows = std::min(left, right) == INT64_MIN; // It has no absolute value.
    result = overflows ? 0 : std::gcd(left, right);
    break;
  case Kind::Equal:
    return left == right;
  case Kind::NotEqual:
    return left != right;
  case Kind::Less:
    return left < right;
  case Kind::LessEqual:
    return left <= right;
  case Kind::Greater:
    return left > right;
  case Kind::GreaterEqual:
    return left >= right;
  default:
    llvm_unreachable("not an operator on two numbers");
  }
  if (overflows)
    failArithmetic(expr, /*dividesByZero=*/false);
  return result;
}

int64_t Calculator::call(const Expr &expr) {
  // An argument may call the same function, so none is stored until all are known.
  llvm::SmallVector<int64_t, 4> arguments;
  for (const Expr *argument : llvm::ArrayRef(expr.operands).drop_back())
    arguments.push_back((*this)(argument));
  for (size_t index = 0; index < arguments.size(); ++index)
    values[expr.value + index] = arguments[index];
  return (*this)(expr.operands.back());
}

void Calculator::failArithmetic(const Expr &expr, bool dividesByZero) const {
  abandon({Code::Syntax,
           dividesByZero ? "division by zero" : "the result overflows 64 bits",
           {file, expr.offset}});
}

void Calculator::failOverBudget(uint32_t offset) const {
  abandon(pastLimit(budget, "evaluation steps", {file, offset}));
}

} // namespace schedc::dsl
