#include "compiler/formats/Numbers.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <charconv>
#include <cmath>

namespace schedc {
namespace {

using llvm::StringRef;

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

llvm::Expected<Unit> readUnit(StringRef name, StringRef word, llvm::ArrayRef<Unit> known) {
  std::vector<StringRef> names;
  for (const Unit &unit : known) {
    if (unit.name == word)
      return unit;
    names.push_back(unit.name);
  }
  return refuseValue(
      name, text("{0} is not a unit; the units are {1}", quote(word), llvm::join(names, ", ")));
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
  llvm::Expected<Unit> unit = readUnit(name, suffix, units::multiplesOfBytes);
  if (!unit)
    return unit.takeError();
  if (!std::isfinite(*count * unit->worth))
    return tooLarge(name, word);
  return *count * unit->worth;
}

llvm::Expected<Unit> readTimeUnit(StringRef name, StringRef word) {
  return readUnit(name, word, units::ofTime);
}

llvm::Expected<Unit> readMemoryUnit(StringRef name, StringRef word) {
  std::vector<Unit> known = {units::bytes};
  llvm::append_range(known, units::multiplesOfBytes);
  return readUnit(name, word, known);
}

} // namespace schedc
