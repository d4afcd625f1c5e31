#include "planner/search/Margin.h"

#include "compiler/formats/Numbers.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc::planner {

llvm::Expected<Margin> parseMargin(llvm::StringRef name, llvm::StringRef word) {
  llvm::StringRef amount = word.trim();
  if (amount.consume_back("%")) {
    const std::optional<double> percent = llvm::expectedToOptional(readAmount(name, amount.trim()));
    if (percent && *percent < 100)
      return Margin{.share = *percent / 100};
  } else if (const std::optional<double> bytes = llvm::expectedToOptional(readSize(name, amount))) {
    // A bare 5 or 0.05 could be a percentage, a share or gibibytes.
    if (*bytes == 0 || llvm::isAlpha(amount.back()))
      return Margin{.share = 0, .bytes = *bytes};
  }
  return refuse({Code::Usage, text("{0}: expected a percentage below 100 such as 5%, or a size "
                                   "such as 4GiB, found {1}",
                                   name, quote(word))});
}

} // namespace schedc::planner
