#include "compiler/formats/Table.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

namespace schedc {
namespace {

/// The length of the first cell. No action holds a separator, so quotes need not protect one.
size_t cellLength(llvm::StringRef line) {
  bool inParentheses = false;
  for (size_t index = 0; index < line.size(); ++index) {
    const char character = line[index];
    if (character == '(' || character == ')')
      inParentheses = character == '(';
    else if (!inParentheses && (character == ',' || character == ';' || character == '\t'))
      return index;
  }
  return line.size();
}

} // namespace

llvm::StringRef trimCell(llvm::StringRef cell) {
  static constexpr std::array<llvm::StringLiteral, 15> padding = {
      " ",      "\t",     "\"",     "'",      "\x1A",   "\u00A0", "\u2009", "\u200B",
      "\u202F", "\u3000", "\uFEFF", "\u2018", "\u2019", "\u201C", "\u201D"};
  const auto dropsFront = [&](llvm::StringRef pad) { return cell.consume_front(pad); };
  const auto dropsBack = [&](llvm::StringRef pad) { return cell.consume_back(pad); };
  while (!cell.empty() && !llvm::isAlnum(cell.front()) && llvm::any_of(padding, dropsFront)) {
  }
  while (!cell.empty() && !llvm::isAlnum(cell.back()) && llvm::any_of(padding, dropsBack)) {
  }
  return cell;
}

llvm::StringRef takeCell(llvm::StringRef &line) {
  const size_t length = cellLength(line);
  const llvm::StringRef cell = line.take_front(length);
  line = line.substr(length + 1);
  return trimCell(cell);
}

int cellNumberAt(const Location &where) {
  int number = 1;
  for (llvm::StringRef rest = where.before();; ++number) {
    const size_t length = cellLength(rest);
    if (length == rest.size())
      return number;
    rest = rest.substr(length + 1);
  }
}

} // namespace schedc
