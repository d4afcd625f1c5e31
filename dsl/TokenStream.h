// One token of lookahead, and the errors that both parsers raise.
#pragma once

#include "compiler/Limits.h"
#include "dsl/Lexer.h"

#include "llvm/ADT/ScopeExit.h"

namespace schedc::dsl {

class TokenStream {
public:
  explicit TokenStream(const SourcePtr &file) : file(file), lexer(file), current(lexer.next()) {}

  const Token &peek() const { return current; }
  bool isAt(llvm::StringRef spelling) const { return current.spelling == spelling; }
  Token take() { return std::exchange(current, lexer.next()); }

  bool skip(llvm::StringRef spelling) {
    if (!isAt(spelling))
      return false;
    take();
    return true;
  }

  void expect(llvm::StringRef spelling) {
    if (!skip(spelling))
      failExpecting(quote(spelling));
  }

  Token expect(Token::Kind kind, llvm::StringRef what) {
    if (current.kind != kind)
      failExpecting(what);
    return take();
  }

  Location locate(const Token &token) const { return schedc::locate(file, token.spelling); }
  uint32_t offsetOf(const Token &token) const { return locate(token).offset; }

  [[noreturn]] void fail(const Token &token, std::string message) const {
    abandon({Code::Syntax, std::move(message), locate(token)});
  }

  [[noreturn]] void failExpecting(llvm::StringRef what, const std::string &hint = "") const {
    fail(current,
         text("expected {0}, found {1}{2}", what,
              current.kind == Token::Kind::End ? "the end of the file" : quote(current.spelling),
              hint));
  }

  void checkDepth(int depth, const Token &token) const {
    if (depth > limits::nesting)
      abandon(pastLimit(limits::nesting, "levels of nesting", locate(token)));
  }

  /// Counts one level of the parser's recursion for as long as the result lives.
  [[nodiscard]] auto descend() {
    checkDepth(++nesting, current);
    return llvm::make_scope_exit([this] { --nesting; });
  }

private:
  SourcePtr file;
  Lexer lexer;
  Token current;
  int nesting = 0;
};

} // namespace schedc::dsl
