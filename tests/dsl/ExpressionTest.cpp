#include "dsl/Calculator.h"
#include "dsl/Parse.h"
#include "tests/support/Schedules.h"

namespace schedc::test {
namespace {

/// The value of `expression` in decimal, or the refusal. It stands on line 2, from column 1.
std::string calculate(const std::string &expression, const std::string &definitions = "") {
  llvm::Expected<dsl::Script> script =
      dsl::parse(fileOf("test.sched", definitions + " let it =\n" + expression + " rank r {}"));
  if (!script)
    return verdictOf(script.takeError());
  dsl::Calculator calculator(*script, /*budget=*/10'000);
  llvm::Expected<int64_t> value = attempt(
      [&] { return calculator(std::get<dsl::Let>(script->statements.front().form).value); });
  return value ? std::to_string(*value) : verdictOf(value.takeError());
}

TEST(Expression, OperatorsBindAsInArithmetic) {
  EXPECT_EQ(calculate("2 + 3 * 4"), "14");
  EXPECT_EQ(calculate("(2 + 3) * 4"), "20");
  EXPECT_EQ(calculate("10 - 3 - 2"), "5");
  EXPECT_EQ(calculate("100 / 10 / 5"), "2");
  EXPECT_EQ(calculate("7 % 4 * 2"), "6");
  EXPECT_EQ(calculate("2 - -3"), "5");
  EXPECT_EQ(calculate("010"), "10");
}

TEST(Expression, DivisionIsFloored) {
  EXPECT_EQ(calculate("7 / 2"), "3");
  EXPECT_EQ(calculate("-7 / 2"), "-4");
  EXPECT_EQ(calculate("7 / -2"), "-4");
  EXPECT_EQ(calculate("-7 / -2"), "3");
  EXPECT_EQ(calculate("-8 / 2"), "-4");
  EXPECT_EQ(calculate("-7 % 3"), "2");
  EXPECT_EQ(calculate("7 % -3"), "-2");
  EXPECT_EQ(calculate("7 / -1"), "-7");
  EXPECT_EQ(calculate("(-9223372036854775807 - 1) % -1"), "0");
}

TEST(Expression, ComparisonsGiveOneOrZero) {
  const auto truthTable = [](const std::string &comparison) {
    return calculate("1" + comparison + "2") + calculate("2" + comparison + "2") +
           calculate("3" + comparison + "2");
  };
  EXPECT_EQ(truthTable("<"), "100");
  EXPECT_EQ(truthTable("<="), "110");
  EXPECT_EQ(truthTable("=="), "010");
  EXPECT_EQ(truthTable("!="), "101");
  EXPECT_EQ(truthTable(">="), "011");
  EXPECT_EQ(truthTable(">"), "001");
  EXPECT_EQ(calculate("1 < 2 < 3"), "syntax 2:7: comparisons do not chain; join them with 'and'");
}

TEST(Expression, LogicBindsMoreLooselyThanComparison) {
  EXPECT_EQ(calculate("not 1 == 2"), "1");
  EXPECT_EQ(calculate("1 or 0 and 0"), "1");
  EXPECT_EQ(calculate("not 0 and 0"), "0");
  EXPECT_EQ(calculate("5 and 7"), "1");
  EXPECT_EQ(calculate("1 < 2 and 2 < 3"), "1");
}

TEST(Expression, OnlyTheOperandsThatMatterAreEvaluated) {
  EXPECT_EQ(calculate("0 and 1 / 0"), "0");
  EXPECT_EQ(calculate("1 or 1 / 0"), "1");
  EXPECT_EQ(calculate("if 1 then 2 else 1 / 0"), "2");
  EXPECT_EQ(calculate("if 0 then 1 / 0 else if 0 then 2 else 3 + 4"), "7");
}

TEST(Expression, MinAndMaxTakeAnyNumberOfArguments) {
  EXPECT_EQ(calculate("min(3, -1, 2)"), "-1");
  EXPECT_EQ(calculate("max(3, -1, 7, 2)"), "7");
  EXPECT_EQ(calculate("min(4)"), "4");
  EXPECT_EQ(calculate("min()"), "syntax 2:5: expected an expression, found ')'");
}

TEST(Expression, AnArgumentMayCallTheSameFunction) {
  EXPECT_EQ(calculate("less(10, less(5, 3))", "def less(a, b) = a - b"), "8");
  EXPECT_EQ(calculate("twice(seven())", "def seven() = 7 def twice(a) = a + a"), "14");
}

TEST(Expression, CallsAreChecked) {
  EXPECT_EQ(calculate("f(1)", "def f(a, b) = a"), "syntax 2:1: 'f' takes 2 arguments, not 1");
  EXPECT_EQ(calculate("f", "def f() = 1"),
            "syntax 2:1: 'f' is a function, and needs its arguments");
  EXPECT_EQ(calculate("ranks(1)"), "syntax 2:1: 'ranks' is a number, not a function");
  EXPECT_EQ(calculate("1", "def f(a, a) = a"), "syntax 1:10: two parameters are called 'a'");
}

TEST(Expression, ThereIsNoRecursion) {
  EXPECT_EQ(calculate("1", "def f(n) = f(n)"),
            "syntax 1:12: unknown name 'f'\n"
            "a function can call only those defined before it: there is no recursion");
}

TEST(Expression, AMisspeltNameGetsTheNearest) {
  EXPECT_EQ(calculate("1 + microbatchs"),
            "syntax 2:5: unknown name 'microbatchs'; did you mean 'microbatches'?");
  EXPECT_EQ(calculate("elephant"), "syntax 2:1: unknown name 'elephant'");
}

TEST(Expression, OverflowAndDivisionByZeroPointAtTheOperator) {
  EXPECT_EQ(calculate("1 / 0"), "syntax 2:3: division by zero");
  EXPECT_EQ(calculate("1 % (2 - 2)"), "syntax 2:3: division by zero");
  EXPECT_EQ(calculate("9223372036854775807"), "9223372036854775807");
  EXPECT_EQ(calculate("9223372036854775808"),
            "syntax 2:1: '9223372036854775808' overflows 64 bits");
  const std::string least = "def least() = -9223372036854775807 - 1";
  for (const char *overflowing : {"least() - 1", "least() + -1", "least() * 2", "least() / -1"})
    EXPECT_EQ(calculate(overflowing, least), "syntax 2:9: the result overflows 64 bits");
  EXPECT_EQ(calculate("-least()", least), "syntax 2:1: the result overflows 64 bits");
}

TEST(Expression, OnlyWholeDecimalNumbersAreNumbers) {
  EXPECT_EQ(calculate("1e3"), "syntax 2:1: '1e3' is not a whole number");
  EXPECT_EQ(calculate("1.5"), "syntax 2:2: unexpected character '.'");
}

TEST(Expression, EveryKindOfNestingIsLimited) {
  std::string chain = "def f(a) = a";
  chain += repeated(" def f(a) = f(a)", 2000);
  for (const std::string &verdict :
       {calculate(repeated("(", 100'000)), calculate(repeated("-", 100'000)),
        calculate(repeated("not ", 100'000)), calculate(repeated("1+", 100'000)),
        calculate(repeated("min(", 100'000)), calculate("1", chain)})
    EXPECT_THAT(verdict, HasSubstr("more than the limit of 1,000 levels of nesting"));
  EXPECT_EQ(calculate(repeated("(", 900) + "1" + repeated(")", 900)), "1");
}

TEST(Expression, ExponentialCallsRunOutOfSteps) {
  EXPECT_THAT(calculate("f(0)", "def f(a) = a" + repeated(" def f(a) = f(a) + f(a)", 60)),
              HasSubstr("more than the limit of 10,000 evaluation steps"));
}

} // namespace
} // namespace schedc::test
