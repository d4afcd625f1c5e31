#include "compiler/formats/JsonReader.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <charconv>
#include <cmath>

namespace schedc {

using llvm::StringRef;

namespace {

bool isWordCharacter(char character) {
  return llvm::isAlnum(character) || StringRef("+-._").contains(character);
}

} // namespace

void JsonReader::fail(Location where, std::string message) {
  abandon({Code::Syntax, std::move(message), std::move(where)});
}

char JsonReader::peek() {
  while (!rest.empty()) {
    if (llvm::isSpace(rest.front())) {
      rest = rest.drop_front();
    } else if (rest.front() == '#' || rest.starts_with("//")) {
      rest = rest.substr(rest.find('\n'));
    } else if (rest.starts_with("/*")) {
      const size_t end = rest.find("*/", 2);
      if (end == StringRef::npos)
        fail(locate(file, rest), "this comment never ends");
      rest = rest.drop_front(end + 2);
    } else if (!rest.consume_front("\u00A0")) {
      return rest.front();
    }
  }
  return '\0';
}

Location JsonReader::here() {
  peek();
  return locate(file, rest);
}

bool JsonReader::skip(char token) { return peek() == token && rest.consume_front({&token, 1}); }

void JsonReader::failExpecting(StringRef what) {
  const Location where = here();
  const StringRef found = rest.take_front(24).split('\n').first;
  fail(where,
       text("expected {0}, found {1}", what, rest.empty() ? "the end of the file" : quote(found)));
}

void JsonReader::readSequence(char open, char close, llvm::function_ref<void()> readItem) {
  if (!skip(open))
    failExpecting(text("'{0}'", open));
  while (!skip(close)) {
    readItem();
    if (!skip(',') && peek() != close)
      failExpecting(text("',' or '{0}'", close));
  }
}

void JsonReader::readObject(llvm::ArrayRef<StringRef> known,
                            llvm::function_ref<void(StringRef)> readValue) {
  llvm::SmallBitVector seen(known.size());
  readSequence('{', '}', [&] {
    peek();
    const StringRef start = rest;
    const std::string key = readString();
    const size_t index = llvm::find(known, key) - known.begin();
    if (index == known.size())
      abandon(Diagnostic{Code::Syntax, "unknown key " + quote(key) + suggestion(key, known),
                         locate(file, start)}
                  .note("the keys here are " + llvm::join(known, ", ")));
    if (seen.test(index))
      fail(locate(file, start), "the key " + quote(key) + " is given twice");
    seen.set(index);
    if (!skip(':'))
      failExpecting("':'");
    readValue(known[index]);
  });
}

void JsonReader::readArray(llvm::function_ref<void()> readElement) {
  readSequence('[', ']', readElement);
}

StringRef JsonReader::takeStringToken() {
  if (peek() != '"')
    failExpecting("a string in double quotes");
  size_t end = 1;
  while (end < rest.size() && rest[end] != '"' && rest[end] != '\n')
    end += rest[end] == '\\' ? 2 : 1;
  if (end >= rest.size() || rest[end] != '"')
    fail(here(), "this string never ends");
  const StringRef token = rest.take_front(end + 1);
  rest = rest.drop_front(token.size());
  return token;
}

std::string JsonReader::readString() {
  const StringRef token = takeStringToken();
  if (!token.contains('\\') && llvm::isASCII(token))
    return token.drop_front().drop_back().str();
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(token);
  if (!value) {
    llvm::consumeError(value.takeError());
    fail(locate(file, token), "this string has a bad escape, or is not UTF-8");
  }
  return value->getAsString().value_or("").str();
}

double JsonReader::readNumber() {
  peek();
  const StringRef token = rest.take_while(isWordCharacter);
  double value = 0;
  const auto [end, status] = std::from_chars(token.begin(), token.end(), value);
  if (status == std::errc::result_out_of_range)
    abandon({Code::Limit, quote(token) + " is beyond the range of numbers", here()});
  if (status != std::errc() || end != token.end() || !std::isfinite(value))
    failExpecting("a number");
  rest = rest.drop_front(token.size());
  return value;
}

int JsonReader::readInteger(int64_t least, int64_t most) {
  peek();
  const StringRef start = rest;
  const double value = readNumber();
  if (value != std::floor(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most))
    fail(locate(file, start),
         text("expected a whole number from {0} to {1}, found {2}", least, most, number(value)));
  return static_cast<int>(value);
}

bool JsonReader::readBoolean() {
  const bool value = peek() == 't';
  if (!rest.consume_front(value ? "true" : "false"))
    failExpecting("true or false");
  return value;
}

bool JsonReader::skipNull() { return peek() == 'n' && rest.consume_front("null"); }

void JsonReader::skipObject() {
  if (!skip('{'))
    failExpecting("'{'");
  for (int64_t depth = 1; depth > 0;) {
    const char next = peek();
    if (next == '\0')
      failExpecting("'}'");
    depth += (next == '{') - (next == '}');
    if (next == '"')
      takeStringToken();
    else
      rest = rest.drop_front();
  }
}

void JsonReader::expectEnd() {
  if (peek() != '\0')
    failExpecting("the end of the file");
}

bool JsonReader::seekMember(StringRef key) {
  int64_t depth = 0;
  for (char next = peek(); next != '\0'; next = peek()) {
    if (next == '"') {
      if (takeStringToken().drop_front().drop_back() == key && depth == 1 && skip(':'))
        return true;
      continue;
    }
    depth += (next == '{' || next == '[') - (next == '}' || next == ']');
    rest = rest.drop_front();
  }
  return false;
}

} // namespace schedc
