// Cuts the text of a `.sched` file into tokens.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc::dsl {

struct Token {
  enum class Kind : uint8_t { Word, Number, String, Symbol, End };

  Kind kind = Kind::End;
  /// A slice of the file. A string keeps its quotes, so no two kinds can be spelt alike.
  llvm::StringRef spelling;

  /// A string's text, without its quotes and escapes.
  std::string unquoted() const;
};

class Lexer {
public:
  explicit Lexer(SourcePtr file) : file(std::move(file)), rest(this->file->text) {}

  /// Abandons on a character that starts no token.
  Token next();

private:
  void skipSpaceAndComments();
  Token take(Token::Kind kind, size_t length);
  Token takeString();

  SourcePtr file;
  llvm::StringRef rest;
};

} // namespace schedc::dsl
