#include "tools/common/TextTable.h"

#include "compiler/Text.h"

namespace schedc {

void TextTable::print(llvm::raw_ostream &out) const {
  std::vector<size_t> widths(alignment.size());
  for (const std::vector<std::string> &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], columnsOf(row[column]));
  for (const std::vector<std::string> &row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - columnsOf(row[column]), ' ');
      line += (alignment[column] == 'l' ? row[column] + padding : padding + row[column]) + "  ";
    }
    out << llvm::StringRef(line).rtrim() << '\n';
  }
}

} // namespace schedc
