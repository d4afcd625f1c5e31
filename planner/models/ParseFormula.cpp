#include "planner/models/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

/// This bounds the recursion of parsing and of evaluating.
constexpr size_t mostTokens = 100;

/// From the loosest binding to the tightest. `not` alone comes before its operand.
constexpr auto operatorsByLevel =
    std::to_array<StringRef>({"or", "and", "not", "== != <= >= < > in", "??", "+ -", "* / %"});

constexpr auto keywords =
    std::to_array<StringRef>({"if", "then", "else", "or", "and", "not", "in"});

bool isNameCharacter(char character) { return llvm::isAlnum(character) || character == '_'; }

size_t lengthOfToken(StringRef rest) {
  if (rest.starts_with("'"))
    return std::min(rest.find('\'', 1), rest.size() - 1) + 1;
  if (llvm::isDigit(rest.front()))
    return std::min(rest.find_first_not_of("0123456789."), rest.size());
  if (isNameCharacter(rest.front()))
    return rest.take_while(isNameCharacter).size();
  return llvm::is_contained({"==", "!=", "<=", ">=", "??"}, rest.take_front(2)) ? 2 : 1;
}

class Parser {
public:
  explicit Parser(const Value &source) : source(source), rest(source.word().ltrim()) {}

  Formula parseAll() {
    Formula formula = parseChoice();
    if (!rest.empty())
      failExpecting("an operator");
    return formula;
  }

private:
  StringRef peek() const { return rest.empty() ? rest : rest.take_front(lengthOfToken(rest)); }

  StringRef take() {
    if (++tokens > mostTokens)
      abandon(source.complaint(text("has more than {0} tokens", mostTokens), Code::Limit));
    const StringRef token = peek();
    rest = rest.drop_front(token.size()).ltrim();
    return token;
  }

  bool skip(StringRef token) { return peek() == token && !take().empty(); }

  [[noreturn]] void failExpecting(const std::string &what) const {
    abandon(source.complaint(text("is no formula: expected {0}, found {1}", what,
                                  rest.empty() ? "its end" : quote(rest))));
  }

  /// Parses a formula, and the token that must follow it.
  Formula parseUpTo(StringRef token) {
    Formula formula = parseChoice();
    if (!skip(token))
      failExpecting(quote(token));
    return formula;
  }

  Formula parseChoice() {
    if (skip("if"))
      return {"if", {parseUpTo("then"), parseUpTo("else"), parseChoice()}};
    return parseLevel(0);
  }

  Formula parseLevel(size_t level) {
    if (level == operatorsByLevel.size())
      return parsePostfix();
    if (operatorsByLevel[level] == "not")
      return skip("not") ? Formula{"not", {parseLevel(level)}} : parseLevel(level + 1);
    Formula left = parseLevel(level + 1);
    while (llvm::is_contained(llvm::split(operatorsByLevel[level], ' '), peek())) {
      const StringRef operation = take();
      left = {operation, {left, parseLevel(level + 1)}};
    }
    return left;
  }

  Formula parsePostfix() {
    Formula formula = parseOperand();
    while (true) {
      if (skip("."))
        formula = {".", {formula}, takeName()};
      else if (skip("["))
        formula = {"[", {formula, parseUpTo("]")}};
      else
        return formula;
    }
  }

  StringRef takeName() {
    if (rest.empty() || !isNameCharacter(rest.front()) || llvm::isDigit(rest.front()) ||
        llvm::is_contained(keywords, peek()))
      failExpecting("a name or a value");
    return take();
  }

  Formula parseOperand() {
    if (skip("("))
      return parseUpTo(")");
    const StringRef token = peek();
    if (token.size() >= 2 && token.starts_with("'") && token.ends_with("'"))
      return {"constant", {}, take().drop_front().drop_back()};
    // Numbers, `true`, `false` and `null` are spelt as in JSON.
    if (auto constant = llvm::expectedToOptional(llvm::json::parse(token))) {
      take();
      return {"constant", {}, std::move(*constant)};
    }
    const StringRef name = takeName();
    if (name == "len" && skip("("))
      return {name, {parseUpTo(")")}};
    if ((name == "min" || name == "max") && skip("("))
      return {name, {parseUpTo(","), parseUpTo(")")}};
    return {"name", {}, name};
  }

  const Value &source;
  StringRef rest;
  size_t tokens = 0;
};

} // namespace

Formula parseFormula(const Value &source) { return Parser(source).parseAll(); }

} // namespace schedc::planner
