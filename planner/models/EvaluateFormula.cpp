#include "planner/models/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// No size is negative, and a sum could hide one that is.
double amountOf(const Value &value) {
  if (value.number() < 0)
    value.reject("not be negative");
  return value.number();
}

llvm::json::Value calculate(StringRef operation, const Value &left, const Value &right) {
  const double first = amountOf(left);
  const double second = amountOf(right);
  if (operation == "/" || operation == "%") {
    if (second == 0)
      right.reject("be above 0");
    return operation == "/" ? std::floor(first / second) : std::fmod(first, second);
  }
  return llvm::StringSwitch<llvm::json::Value>(operation)
      .Case("+", first + second)
      .Case("-", first - second)
      .Case("*", first * second)
      .Case("min", std::min(first, second))
      .Case("max", std::max(first, second))
      .Case("<", first < second)
      .Case(">", first > second)
      .Case("<=", first <= second)
      .Case(">=", first >= second);
}

/// Null is taken as an empty list.
bool contains(const Value &list, const Value &wanted) {
  if (!list.isNull() && !list.json().getAsArray())
    list.reject("be a list");
  return !list.isNull() && llvm::is_contained(*list.json().getAsArray(), wanted.json());
}

Value pick(const Value &container, const Value &index) {
  if (!container.json().getAsObject())
    return container.element(index.wholeNumber(0, std::numeric_limits<int>::max()));
  const std::vector<StringRef> keys = container.keys();
  return container[keys[index.indexIn(keys)]];
}

} // namespace

bool isTrue(const Value &value) {
  if (value.json().getAsNumber())
    return value.number() != 0;
  if (value.json().getAsArray())
    return value.length() > 0;
  return value.json().getAsObject() ? !value.keys().empty() : value.flag();
}

Value evaluate(const Formula &formula, const Value &source, LookUp lookUp) {
  const StringRef operation = formula.operation;
  const StringRef name = formula.literal.getAsString().value_or("");
  if (operation == "constant")
    return source.with(formula.literal);
  if (operation == "name")
    return lookUp(name);

  const auto operand = [&](int index) { return evaluate(formula.operands[index], source, lookUp); };
  Value left = operand(0);
  if (operation == ".")
    return left[name];
  if (operation == "len")
    return left.with(left.length());
  if (operation == "not")
    return source.with(!isTrue(left));
  if (operation == "if")
    return operand(isTrue(left) ? 1 : 2);
  if (operation == "and")
    return source.with(isTrue(left) && isTrue(operand(1)));
  if (operation == "or")
    return source.with(isTrue(left) || isTrue(operand(1)));
  if (operation == "??")
    return left.isNull() ? operand(1) : left;

  const Value right = operand(1);
  if (operation == "[")
    return pick(left, right);
  if (operation == "in")
    return source.with(contains(right, left));
  if (operation == "==")
    return source.with(left.json() == right.json());
  if (operation == "!=")
    return source.with(left.json() != right.json());
  return source.with(calculate(operation, left, right));
}

} // namespace schedc::planner
