#include "dsl/Parse.h"

#include "compiler/formats/Version.h"
#include "dsl/ParseExpression.h"

#include "llvm/ADT/STLExtras.h"

#include <array>

namespace schedc::dsl {
namespace {

using llvm::StringRef;

constexpr FormatVersion formatVersion = {"schedule", 1};

/// In the order of `Given`.
constexpr std::array<StringRef, GivenCount> givenNames = {"ranks", "microbatches", "chunks",
                                                          "stages"};
constexpr std::array<StringRef, 8> topLevelWords = {"place",   "param", "let",  "def",
                                                    "require", "pad",   "rank", "squeeze"};
constexpr std::array<StringRef, 12> rankWords = {"let",   "def", "require", "repeat", "for", "if",
                                                 "phase", "at",  "F",       "B",      "I",   "W"};

class Parser {
public:
  explicit Parser(const SourcePtr &file) : tokens(file) {
    script.provenance.file = file;
    for (Variable given = 0; given < GivenCount; ++given)
      scopes.define(givenNames[given], {given});
  }

  Script parseFile() && {
    if (tokens.isAt("version"))
      parseVersion();
    while (tokens.peek().kind != Token::Kind::End)
      if (!tokens.skip(";"))
        parseStatement(script.statements, /*inRank=*/false);
    if (!hasRank)
      tokens.fail(tokens.peek(), "a schedule needs a block 'rank NAME { ... }'");
    return std::move(script);
  }

private:
  using Form = decltype(Statement::form);

  const Expr *expression() { return parseExpression(tokens, scopes, script); }

  /// Checks the number before the lexer moves on, since a later version may have new tokens.
  void parseVersion() {
    tokens.take();
    int version = 0;
    if (tokens.peek().spelling.getAsInteger(10, version) || version < 1)
      tokens.failExpecting("the number of a version");
    formatVersion.check(version, tokens.locate(tokens.peek()));
    tokens.take();
  }

  Token takeNewName() {
    const Token name = tokens.expect(Token::Kind::Word, "a name");
    if (isReserved(name.spelling))
      tokens.fail(name, quote(name.spelling) + " is a keyword, and cannot be a name");
    if (llvm::is_contained(givenNames, name.spelling))
      tokens.fail(name, quote(name.spelling) + " is given by the shape, and cannot be redefined");
    return name;
  }

  Variable declare(const Token &name) {
    scopes.define(name.spelling, {script.variableCount});
    return script.variableCount++;
  }

  Block parseBlock() {
    const auto level = tokens.descend();
    const auto scope = scopes.open();
    const Token opening = tokens.peek();
    tokens.expect("{");
    Block block;
    while (!tokens.skip("}")) {
      if (tokens.peek().kind == Token::Kind::End)
        tokens.fail(opening, "this '{' is never closed");
      if (!tokens.skip(";"))
        parseStatement(block, /*inRank=*/true);
    }
    return block;
  }

  void parseStatement(Block &block, bool inRank) {
    const Token word = tokens.peek();
    const llvm::ArrayRef<StringRef> allowed =
        inRank ? llvm::ArrayRef<StringRef>(rankWords) : topLevelWords;
    const llvm::ArrayRef<StringRef> elsewhere =
        inRank ? llvm::ArrayRef<StringRef>(topLevelWords) : rankWords;
    if (!llvm::is_contained(allowed, word.spelling)) {
      if (llvm::is_contained(elsewhere, word.spelling))
        tokens.fail(word, quote(word.spelling) +
                              (inRank ? " belongs at the top level" : " belongs inside 'rank'"));
      tokens.failExpecting(inRank ? "an action or a statement" : "a statement",
                           suggestion(word.spelling, allowed));
    }
    if (tokens.skip("place"))
      parsePlace(word);
    else if (tokens.skip("squeeze"))
      script.squeeze = tokens.locate(word);
    else if (tokens.skip("def"))
      parseDef();
    else
      block.push_back({tokens.offsetOf(word), parseForm(word)});
  }

  Form parseForm(const Token &word) {
    if (tokens.skip("let") || tokens.skip("param"))
      return parseLet(word.spelling == "param");
    if (tokens.skip("require"))
      return parseRequire();
    if (tokens.skip("pad")) {
      tokens.expect("to");
      return Pad{expression()};
    }
    if (tokens.skip("rank"))
      return parseRank(word);
    if (tokens.skip("repeat"))
      return Loop{script.variableCount++, &script.expressions.emplace_back(), expression(),
                  parseBlock()};
    if (tokens.skip("for"))
      return parseFor();
    if (tokens.skip("if"))
      return parseIf();
    if (tokens.skip("phase")) {
      const Token name = tokens.expect(Token::Kind::Word, "the phase's name");
      return Phase{script.provenance.internPhase(name.spelling, tokens.locate(name)), parseBlock()};
    }
    return parseCell();
  }

  void parsePlace(const Token &word) {
    if (std::exchange(hasPlace, true))
      tokens.fail(word, "a schedule has one 'place'");
    const std::optional<Placement> placement = placementNamed(tokens.peek().spelling);
    if (!placement)
      tokens.failExpecting("'linear', 'loop' or 'v'",
                           suggestion(tokens.peek().spelling, placementNames));
    script.placement = *placement;
    tokens.take();
  }

  void parseDef() {
    const Token name = takeNewName();
    Meaning function{script.variableCount};
    {
      const auto scope = scopes.open();
      tokens.expect("(");
      while (!tokens.skip(")")) {
        if (function.parameterCount++ > 0)
          tokens.expect(",");
        const Token parameter = takeNewName();
        if (const Meaning *old = scopes.find(parameter.spelling);
            old && old->variable >= function.variable && !old->body)
          tokens.fail(parameter, "two parameters are called " + quote(parameter.spelling));
        declare(parameter);
      }
      tokens.expect("=");
      function.body = expression();
    }
    scopes.define(name.spelling, function); // Only now, so that the body cannot call it.
  }

  Let parseLet(bool isParam) {
    const Token name = takeNewName();
    if (isParam && script.paramNames.size() == limits::params)
      abandon(pastLimit(limits::params, "params", tokens.locate(name)));
    if (isParam && llvm::is_contained(script.paramNames, name.spelling))
      tokens.fail(name, "there is a param " + quote(name.spelling) + " already");
    if (isParam)
      script.paramNames.push_back(name.spelling);
    tokens.expect("=");
    const Expr *value = expression();
    return {declare(name), value, isParam ? name.spelling : ""};
  }

  Require parseRequire() {
    const Expr *condition = expression();
    tokens.expect(",");
    return {condition, tokens.expect(Token::Kind::String, "a message in double quotes").unquoted()};
  }

  RankBlock parseRank(const Token &word) {
    if (std::exchange(hasRank, true))
      tokens.fail(word, "a schedule has one 'rank' block; tell ranks apart with 'if'");
    const auto scope = scopes.open();
    return {declare(takeNewName()), parseBlock()};
  }

  Loop parseFor() {
    const Token name = takeNewName();
    tokens.expect("in");
    const Expr *begin = expression();
    tokens.expect("..");
    const Expr *end = expression();
    const auto scope = scopes.open();
    return {declare(name), begin, end, parseBlock()};
  }

  If parseIf() {
    If result{expression(), parseBlock(), {}};
    if (!tokens.skip("else"))
      return result;
    const auto level = tokens.descend();
    if (tokens.isAt("if"))
      parseStatement(result.whenFalse, /*inRank=*/true);
    else
      result.whenFalse = parseBlock();
    return result;
  }

  CellStatement parseCell() {
    CellStatement cell;
    if (tokens.skip("at")) {
      cell.time = expression();
      tokens.expect(":");
    }
    cell.actions.push_back(parseAction());
    for (Token bar = tokens.peek(); tokens.skip("|"); bar = tokens.peek()) {
      cell.actions.push_back(parseAction());
      if (cell.actions.size() > 2 || !canOverlap(cell.actions[0].pass, cell.actions[1].pass))
        tokens.fail(bar, overlapRule);
    }
    return cell;
  }

  ActionExpr parseAction() {
    const StringRef spelling = tokens.peek().spelling;
    const std::optional<Pass> pass = spelling.size() == 1 ? passOf(spelling.front()) : std::nullopt;
    if (!pass)
      tokens.failExpecting("F, B, I or W");
    ActionExpr action{*pass, tokens.offsetOf(tokens.take())};
    if (tokens.skip("(")) {
      action.chunk = expression();
      if (tokens.skip(","))
        action.microbatch = expression();
      tokens.expect(")");
    }
    return action;
  }

  TokenStream tokens;
  Scopes scopes;
  Script script;
  bool hasPlace = false;
  bool hasRank = false;
};

} // namespace

llvm::Expected<Script> parse(const SourcePtr &file) {
  if (file->text.size() > limits::scriptBytes)
    return refuse(pastLimit(limits::scriptBytes, "bytes in a .sched file", {file}));
  return attempt([&] { return Parser(file).parseFile(); });
}

} // namespace schedc::dsl
