#include "dsl/Lexer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

namespace schedc::dsl {

std::string Token::unquoted() const {
  std::string result;
  for (size_t index = 1; index + 1 < spelling.size(); ++index)
    result += spelling[index] == '\\' ? spelling[++index] : spelling[index];
  return result;
}

void Lexer::skipSpaceAndComments() {
  while (true) {
    rest = rest.ltrim();
    if (rest.starts_with("#"))
      rest = rest.substr(rest.find('\n'));
    else if (!rest.consume_front("\u00A0")) // Web pages put these into pasted code.
      return;
  }
}

Token Lexer::take(Token::Kind kind, size_t length) {
  const Token token{kind, rest.take_front(length)};
  rest = rest.drop_front(length);
  return token;
}

Token Lexer::takeString() {
  for (size_t index = 1; index < rest.size() && rest[index] != '\n';
       index += rest[index] == '\\' ? 2 : 1)
    if (rest[index] == '"')
      return take(Token::Kind::String, index + 1);
  abandon({Code::Syntax, "this string never ends", locate(file, rest)});
}

Token Lexer::next() {
  skipSpaceAndComments();
  if (rest.empty())
    return take(Token::Kind::End, 0);
  if (rest.front() == '"')
    return takeString();

  const size_t length =
      rest.take_while([](char each) { return llvm::isAlnum(each) || each == '_'; }).size();
  if (length > 0)
    return take(llvm::isDigit(rest.front()) ? Token::Kind::Number : Token::Kind::Word, length);

  for (const llvm::StringRef symbol : {"..", "->", "==", "!=", "<=", ">="})
    if (rest.starts_with(symbol))
      return take(Token::Kind::Symbol, symbol.size());
  if (llvm::StringRef("{}(),;:|=<>+-*/%").contains(rest.front()))
    return take(Token::Kind::Symbol, 1);

  const llvm::StringRef character = rest.take_front(llvm::getNumBytesForUTF8(rest.front()));
  abandon({Code::Syntax, "unexpected character " + quote(character), locate(file, rest)});
}

} // namespace schedc::dsl
