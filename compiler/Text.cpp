#include "compiler/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Unicode.h"

#include <cmath>

namespace schedc {
namespace {

/// A control character, or one of the two others that XML, and so SVG, cannot hold.
bool isUnprintable(llvm::StringRef character) {
  return character < " " || (character >= "\x7F" && character < "\u00A0") ||
         character == "\xEF\xBF\xBE" || character == "\xEF\xBF\xBF";
}

} // namespace

std::string counted(int64_t count, llvm::StringRef noun) {
  const char *plural = noun.ends_with("ch") ? "es" : "s";
  return text("{0} {1}{2}", count, noun, count == 1 ? "" : plural);
}

std::string number(double value, int digits) {
  // %g turns to an exponent once the digits run out, which suits no count of bytes.
  const bool isLarge = std::abs(value) >= std::pow(10.0, digits) && std::abs(value) < 1e18;
  std::string result;
  llvm::raw_string_ostream(result)
      << (isLarge ? llvm::format("%.*f", 0, value) : llvm::format("%.*g", digits, value));
  return result;
}

std::string printable(llvm::StringRef userText) {
  const std::string valid =
      llvm::json::isUTF8(userText) ? userText.str() : llvm::json::fixUTF8(userText);
  std::string result;
  for (llvm::StringRef rest = valid; !rest.empty();) {
    const llvm::StringRef character = rest.take_front(llvm::getNumBytesForUTF8(rest.front()));
    rest = rest.drop_front(character.size());
    result += character == "\t" ? " " : isUnprintable(character) ? "?" : character;
  }
  return result;
}

size_t columnsOf(llvm::StringRef words) {
  const int width = llvm::sys::unicode::columnWidthUTF8(words);
  return width < 0 ? words.size() : width;
}

std::string quote(llvm::StringRef userText) {
  constexpr size_t longest = 200;
  return "'" + printable(userText.take_front(longest)) + (userText.size() > longest ? "...'" : "'");
}

std::string shellWord(llvm::StringRef path) {
  const auto isPlain = [](char character) {
    return llvm::isAlnum(character) || llvm::StringRef("+-./_").contains(character);
  };
  if (path == "<stdin>")
    return "-";
  if (llvm::all_of(path, isPlain))
    return path.str();
  std::string word = "'";
  for (const char character : printable(path))
    word += character == '\'' ? std::string("'\\''") : std::string(1, character);
  return word + "'";
}

std::string suggestion(llvm::StringRef misspelt, llvm::ArrayRef<llvm::StringRef> known) {
  constexpr size_t mostEdits = 6;
  auto bound = static_cast<unsigned>(std::min(misspelt.size() / 3 + 1, mostEdits));
  llvm::StringRef nearest;
  for (const llvm::StringRef name : known) {
    const unsigned edits = misspelt.edit_distance_insensitive(name, true, bound + 1);
    // Replacing every character is no misspelling.
    if (edits <= bound && edits < misspelt.size() && (nearest.empty() || edits < bound)) {
      nearest = name;
      bound = edits;
    }
  }
  return nearest.empty() ? "" : "; did you mean " + quote(nearest) + "?";
}

} // namespace schedc
