#include "dsl/Parse.h"

#include "compiler/formats/Version.h"
#include "dsl/ParseExpression.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <array>

namespace schedc::dsl {
namespace {

using llvm::StringRef;

constexpr FormatVersion formatVersion = {"schedule", 2};

/// In the order of `Given`.
constexpr std::array<StringRef, GivenCount> givenNames = {"ranks", "microbatches", "chunks",
                                                          "stages"};

/// Where a statement stands. `InTopBlock` is within a `for` or an `if` of the top level.
enum Context : uint8_t { AtTop, InTopBlock, InRank };

struct Keyword {
  llvm::StringLiteral word;
  /// For each Context, the first version that has the statement there, or 0 if none has.
  std::array<int, 3> since;
};

/// The verbs are statements too.
constexpr auto keywords = std::to_array<Keyword>({
    {"place", {1, 0, 0}},
    {"param", {1, 0, 0}},
    {"let", {1, 2, 1}},
    {"def", {1, 2, 1}},
    {"require", {1, 2, 1}},
    {"pad", {1, 2, 0}},
    {"rank", {1, 0, 0}},
    {"squeeze", {1, 0, 0}},
    {"stage", {2, 2, 0}},
    {"edge", {2, 2, 0}},
    {"slices", {2, 2, 0}},
    {"repeat", {0, 0, 1}},
    {"for", {2, 2, 1}},
    {"if", {2, 2, 1}},
    {"phase", {0, 0, 1}},
    {"at", {0, 0, 1}},
});

std::optional<Pass> passSpelt(StringRef word) {
  return word.size() == 1 ? passOf(word.front()) : std::nullopt;
}

int firstVersionOf(StringRef word, Context context) {
  if (const std::optional<Pass> pass = passSpelt(word); pass && context == InRank)
    return needsVersion2(*pass) ? 2 : 1;
  const auto *keyword = std::ranges::find(keywords, word, &Keyword::word);
  return keyword == keywords.end() ? 0 : keyword->since[context];
}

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
        parseStatement(script.statements);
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
    script.version = version;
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
    const llvm::SaveAndRestore inner(context, context == AtTop ? InTopBlock : context);
    const Token opening = tokens.peek();
    tokens.expect("{");
    Block block;
    while (!tokens.skip("}")) {
      if (tokens.peek().kind == Token::Kind::End)
        tokens.fail(opening, "this '{' is never closed");
      if (!tokens.skip(";"))
        parseStatement(block);
    }
    return block;
  }

  void checkAllowed(const Token &word) const {
    const int since = firstVersionOf(word.spelling, context);
    if (since != 0 && since <= script.version)
      return;
    const std::string name = quote(word.spelling);
    const bool isForRank = firstVersionOf(word.spelling, InRank) != 0;
    if (word.spelling == "version")
      tokens.fail(word, "'version' must be the first word of the file");
    if (since != 0 && context != InRank && isForRank)
      tokens.fail(word, name + " belongs inside 'rank', unless the file begins with 'version 2'");
    if (since != 0)
      tokens.fail(word, name + " needs 'version 2' at the start of the file");
    if (isForRank)
      tokens.fail(word, name + " belongs inside 'rank'");
    if (firstVersionOf(word.spelling, AtTop) != 0)
      tokens.fail(word, name + " belongs at the top level" +
                            (context == InTopBlock ? ", outside any block" : ""));

    std::vector<StringRef> allowed;
    for (const Keyword &keyword : keywords)
      if (keyword.since[context] != 0)
        allowed.push_back(keyword.word);
    for (const Verb &verb : verbs)
      if (context == InRank)
        allowed.emplace_back(&verb.letter, 1);
    tokens.failExpecting(context == InRank ? "an action or a statement" : "a statement",
                         suggestion(word.spelling, allowed));
  }

  void parseStatement(Block &block) {
    const Token word = tokens.peek();
    checkAllowed(word);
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
    if (tokens.skip("stage"))
      return parseStage(word);
    if (tokens.skip("edge")) {
      const Expr *from = expression();
      tokens.expect("->");
      return EdgeStatement{from, expression()};
    }
    if (tokens.skip("slices"))
      return SlicesStatement{expression()};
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

  [[noreturn]] void failOnTwoPlacements(const Token &word) const {
    abandon({Code::Malformed, "a schedule has 'place' or declares each 'stage', but not both",
             tokens.locate(word)});
  }

  StageStatement parseStage(const Token &word) {
    if (hasPlace)
      failOnTwoPlacements(word);
    script.placement.reset();
    const Expr *stage = expression();
    tokens.expect("on");
    StageStatement statement{stage, expression()};
    if (tokens.skip("takes")) {
      statement.begin = expression();
      tokens.expect("..");
      statement.end = expression();
    }
    return statement;
  }

  void parsePlace(const Token &word) {
    if (!script.placement)
      failOnTwoPlacements(word);
    if (std::exchange(hasPlace, true))
      tokens.fail(word, "a schedule has one 'place'");
    const std::optional<Placement> placement = placementNamed(tokens.peek().spelling);
    if (!placement)
      tokens.failExpecting("'linear', 'loop' or 'v'",
                           suggestion(tokens.peek().spelling, placementNames));
    script.placement = placement;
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
    const llvm::SaveAndRestore inner(context, InRank);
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
      parseStatement(result.whenFalse);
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
    const std::optional<Pass> pass = passSpelt(tokens.peek().spelling);
    if (!pass)
      tokens.failExpecting(script.version == 1 ? "F, B, I or W" : "F, B, I, W, R, O, D or L");
    checkAllowed(tokens.peek());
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
  Context context = AtTop;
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
