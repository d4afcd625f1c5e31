#include "compiler/Units.h"

#include "compiler/Text.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc {
namespace {

constexpr int sizeDigits = 4;

double rounded(double value, Rounding rounding) {
  if (rounding == Rounding::Nearest || !std::isnormal(value))
    return value;
  // Less than `fitsWithin` forgives, and enough to keep 65.96 from becoming 65.97.
  constexpr double noise = 1e-13;
  const double step = std::min(1.0, std::pow(10.0, std::floor(std::log10(value)) + 1 - sizeDigits));
  return step * (rounding == Rounding::Up ? std::ceil(value / step * (1 - noise))
                                          : std::floor(value / step * (1 + noise)));
}

} // namespace

Unit Unit::printedIn(const Unit &wanted) const {
  if (!wanted.isKnown())
    return *this;
  return {wanted.name, wanted.worth, isKnown() ? inCosts / worth * wanted.worth : 1};
}

std::string timeInWords(double time, const Unit &unit, int digits) {
  const std::string amount = number(time / unit.inCosts, digits);
  return unit.isKnown() ? text("{0} {1}", amount, unit.name) : amount;
}

Unit unitForSize(double size, const Unit &unit) {
  if (unit.name != units::bytes.name)
    return unit;
  const auto upToGibibytes = llvm::ArrayRef(units::multiplesOfBytes).take_front(3);
  for (const Unit &multiple : llvm::reverse(upToGibibytes))
    if (size / unit.inCosts >= multiple.worth)
      return unit.printedIn(multiple);
  return unit;
}

std::string sizeInWords(double size, const Unit &unit, int digits, Rounding rounding) {
  if (!unit.isKnown())
    return number(size, digits);
  const Unit suited = unitForSize(size, unit);
  return text("{0} {1}", number(rounded(size / suited.inCosts, rounding), sizeDigits), suited.name);
}

} // namespace schedc
