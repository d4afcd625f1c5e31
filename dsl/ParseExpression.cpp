#include "dsl/ParseExpression.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

namespace schedc::dsl {
namespace {

using Kind = Expr::Kind;

/// From the loosest to the tightest.
enum Level : uint8_t { Disjunction, Conjunction, Negation, Comparison, Sum, Product, Sign };

struct Operator {
  llvm::StringLiteral spelling;
  Level level;
  Kind kind;
};

constexpr std::array<Operator, 13> binaryOperators = {{
    {"or", Disjunction, Kind::Or},
    {"and", Conjunction, Kind::And},
    {"==", Comparison, Kind::Equal},
    {"!=", Comparison, Kind::NotEqual},
    {"<", Comparison, Kind::Less},
    {"<=", Comparison, Kind::LessEqual},
    {">", Comparison, Kind::Greater},
    {">=", Comparison, Kind::GreaterEqual},
    {"+", Sum, Kind::Add},
    {"-", Sum, Kind::Subtract},
    {"*", Product, Kind::Multiply},
    {"/", Product, Kind::Divide},
    {"%", Product, Kind::Remainder},
}};

class ExpressionParser {
public:
  ExpressionParser(TokenStream &tokens, const Scopes &scopes, Script &script)
      : tokens(tokens), scopes(scopes), script(script) {}

  /// An expression whose operators all bind at least as tightly as `loosest`.
  const Expr *parse(int loosest = Disjunction) {
    const auto level = tokens.descend();
    const Expr *left = parseOperand();
    bool hasCompared = false;
    while (true) {
      const auto *found =
          std::ranges::find(binaryOperators, tokens.peek().spelling, &Operator::spelling);
      if (found == binaryOperators.end() || found->level < loosest)
        return left;
      const Token token = tokens.take();
      if (std::exchange(hasCompared, found->level == Comparison) && hasCompared)
        tokens.fail(token, "comparisons do not chain; join them with 'and'");
      left = make(found->kind, token, {left, parse(found->level + 1)});
    }
  }

private:
  const Expr *make(Kind kind, const Token &token, llvm::ArrayRef<const Expr *> operands,
                   int64_t value = 0) {
    int depth = 1;
    for (const Expr *operand : operands)
      depth = std::max(depth, operand->depth + 1);
    tokens.checkDepth(depth, token);
    return &script.expressions.emplace_back(
        Expr{kind, tokens.offsetOf(token), depth, value, {operands.begin(), operands.end()}});
  }

  const Expr *parseOperand() {
    const Token token = tokens.peek();
    if (tokens.skip("-"))
      return make(Kind::Negate, token, parse(Sign));
    if (tokens.skip("not"))
      return make(Kind::Not, token, parse(Negation));
    if (tokens.skip("(")) {
      const Expr *inner = parse();
      tokens.expect(")");
      return inner;
    }
    if (tokens.skip("if")) {
      const Expr *condition = parse();
      tokens.expect("then");
      const Expr *whenTrue = parse();
      tokens.expect("else");
      return make(Kind::Conditional, token, {condition, whenTrue, parse()});
    }
    if (token.kind == Token::Kind::Number)
      return parseLiteral(tokens.take());
    if (token.kind != Token::Kind::Word || isReserved(token.spelling))
      tokens.failExpecting("an expression");
    return parseName(tokens.take());
  }

  const Expr *parseLiteral(const Token &token) {
    if (!llvm::all_of(token.spelling, llvm::isDigit))
      tokens.fail(token, quote(token.spelling) + " is not a whole number");
    int64_t value = 0;
    if (token.spelling.getAsInteger(10, value))
      tokens.fail(token, quote(token.spelling) + " overflows 64 bits");
    return make(Kind::Literal, token, {}, value);
  }

  const Expr *parseName(const Token &name) {
    const Meaning *meaning = scopes.find(name.spelling);
    const bool isCall = tokens.isAt("(");
    const bool isHidden = meaning && (!isCall || meaning->body);
    if (!isHidden && (name.spelling == "min" || name.spelling == "max"))
      return make(name.spelling == "min" ? Kind::Min : Kind::Max, name,
                  parseArguments(/*mayBeEmpty=*/false));
    if (!isHidden && name.spelling == "gcd" && script.version >= 2)
      return make(Kind::Gcd, name, parseArgumentsOf(name, 2));
    if (!meaning) {
      std::vector<llvm::StringRef> known = scopes.visibleNames();
      known.insert(known.end(), {"min", "max"});
      Diagnostic unknown{Code::Syntax,
                         "unknown name " + quote(name.spelling) + suggestion(name.spelling, known),
                         tokens.locate(name)};
      if (isCall)
        unknown.notes.emplace_back(
            "a function can call only those defined before it: there is no recursion");
      abandon(std::move(unknown));
    }
    if (isCall != (meaning->body != nullptr))
      tokens.fail(name,
                  quote(name.spelling) + (isCall ? " is a number, not a function"
                                                 : " is a function, and needs its arguments"));
    if (!isCall)
      return make(Kind::Read, name, {}, meaning->variable);

    std::vector<const Expr *> operands = parseArgumentsOf(name, meaning->parameterCount);
    operands.push_back(meaning->body);
    return make(Kind::Call, name, operands, meaning->variable);
  }

  std::vector<const Expr *> parseArgumentsOf(const Token &function, size_t count) {
    std::vector<const Expr *> arguments = parseArguments(/*mayBeEmpty=*/true);
    if (arguments.size() != count)
      tokens.fail(function,
                  text("{0} takes {1}, not {2}", quote(function.spelling),
                       counted(static_cast<int64_t>(count), "argument"), arguments.size()));
    return arguments;
  }

  std::vector<const Expr *> parseArguments(bool mayBeEmpty) {
    std::vector<const Expr *> arguments;
    tokens.expect("(");
    if (mayBeEmpty && tokens.skip(")"))
      return arguments;
    do
      arguments.push_back(parse());
    while (tokens.skip(","));
    tokens.expect(")");
    return arguments;
  }

  TokenStream &tokens;
  const Scopes &scopes;
  Script &script;
};

} // namespace

const Expr *parseExpression(TokenStream &tokens, const Scopes &scopes, Script &script) {
  return ExpressionParser(tokens, scopes, script).parse();
}

bool isReserved(llvm::StringRef word) {
  static constexpr std::array<llvm::StringLiteral, 6> reserved = {"if",  "then", "else",
                                                                  "and", "or",   "not"};
  return llvm::is_contained(reserved, word);
}

} // namespace schedc::dsl
