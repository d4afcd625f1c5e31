// Columns that line up.
#pragma once

#include "llvm/Support/raw_ostream.h"

#include <string>
#include <vector>

namespace schedc {

class TextTable {
public:
  /// `alignment` has an 'l' or an 'r' for each column.
  explicit TextTable(std::string alignment) : alignment(std::move(alignment)) {}

  void addRow(std::vector<std::string> cells) { rows.push_back(std::move(cells)); }
  void print(llvm::raw_ostream &out) const;

private:
  std::string alignment;
  std::vector<std::vector<std::string>> rows;
};

} // namespace schedc
