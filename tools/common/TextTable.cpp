#include "tools/common/TextTable.h"

#include "llvm/Support/Unicode.h"

namespace schedc {
namespace {

size_t widthOf(const std::string &cell) {
  const int width = llvm::sys::unicode::columnWidthUTF8(cell);
  return width < 0 ? cell.size() : width;
}

} // namespace

void TextTable::print(llvm::raw_ostream &out) const {
  std::vector<size_t> widths(alignment.size());
  for (const std::vector<std::string> &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], widthOf(row[column]));
  for (const std::vector<std::string> &row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - widthOf(row[column]), ' ');
      line += (alignment[column] == 'l' ? row[column] + padding : padding + row[column]) + "  ";
    }
    out << llvm::StringRef(line).rtrim() << '\n';
  }
}

} // namespace schedc
