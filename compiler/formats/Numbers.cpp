#include "compiler/formats/Numbers.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>
#include <charconv>
#include <cmath>

namespace schedc {
namespace {

using llvm::StringRef;

/// Each with its bytes. The case counts, since "Gb" would be bits and "KB" may mean either kind.
constexpr auto units = std::to_array<std::pair<StringRef, double>>({
    {"KiB", 0x1p10},
    {"MiB", 0x1p20},
    {"GiB", 0x1p30},
    {"TiB", 0x1p40},
    {"kB", 1e3},
    {"MB", 1e6},
    {"GB", 1e9},
    {"TB", 1e12},
});

llvm::Error refuseValue(StringRef name, const std::string &reason) {
  return refuse({Code::Usage, text("{0}: {1}", name, reason)});
}

llvm::Error tooLarge(StringRef name, StringRef word) {
  return refuseValue(name, quote(word) + " is too large");
}

template <typename Number>
llvm::Expected<Number> readNumber(StringRef name, StringRef word, const char *kind) {
  Number value = 0;
  const auto [end, status] = std::from_chars(word.begin(), word.end(), value);
  if (status == std::errc::result_out_of_range)
    return tooLarge(name, word);
  if (status != std::errc() || end != word.end() || !std::isfinite(static_cast<double>(value)))
    return refuseValue(name, quote(word) + " is not " + kind);
  return value;
}

} // namespace

llvm::Expected<int64_t> readInteger(StringRef name, StringRef word) {
  return readNumber<int64_t>(name, word, "a whole number");
}

llvm::Expected<double> readAmount(StringRef name, StringRef word) {
  llvm::Expected<double> amount = readNumber<double>(name, word, "a number");
  if (amount && *amount < 0)
    return refuseValue(name, "cannot be negative");
  return amount;
}

llvm::Expected<double> readSize(StringRef name, StringRef word) {
  StringRef digits = word;
  while (!digits.empty() && llvm::isAlpha(digits.back()))
    digits = digits.drop_back();
  const StringRef suffix = word.drop_front(digits.size());
  if (suffix.empty() || digits.empty())
    return readAmount(name, word);

  llvm::Expected<double> count = readAmount(name, digits.rtrim(' '));
  if (!count)
    return count.takeError();
  for (const auto &[unit, bytes] : units) {
    if (unit != suffix)
      continue;
    if (!std::isfinite(*count * bytes))
      return tooLarge(name, word);
    return *count * bytes;
  }
  return refuseValue(name, text("{0} is not a unit; the units are {1}", quote(suffix),
                                llvm::join(llvm::make_first_range(units), ", ")));
}

} // namespace schedc
