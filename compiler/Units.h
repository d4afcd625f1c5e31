// What the costs' numbers mean, where that is known, and how to print them for people.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>
#include <string>

namespace schedc {

/// The unit in which times, or sizes, are printed.
struct Unit {
  /// Empty if the costs are in a unit of the user's own.
  llvm::StringRef name = {};
  /// The seconds, or the bytes, in one of it.
  double worth = 1;
  /// One of it, in the costs' numbers.
  double inCosts = 1;

  bool operator==(const Unit &) const = default;
  bool isKnown() const { return !name.empty(); }
  /// Whether the costs count plain seconds, or plain bytes.
  bool countsBase() const { return isKnown() && inCosts == worth; }

  /// The same costs, printed in `wanted` if that is known. Costs with no unit are taken to be in
  /// it.
  Unit printedIn(const Unit &wanted) const;
};

namespace units {

inline constexpr Unit seconds = {"s"};
inline constexpr Unit milliseconds = {"ms", 1e-3};
inline constexpr std::array ofTime = {seconds, milliseconds, Unit{"us", 1e-6}, Unit{"ns", 1e-9}};

/// Sizes in bytes are printed in GiB or, if they are small, in MiB or KiB.
inline constexpr Unit bytes = {"bytes"};
/// The case counts, since "Gb" would be bits and "KB" may mean either kind.
inline constexpr auto multiplesOfBytes = std::to_array<Unit>({
    {"KiB", 0x1p10},
    {"MiB", 0x1p20},
    {"GiB", 0x1p30},
    {"TiB", 0x1p40},
    {"kB", 1e3},
    {"MB", 1e6},
    {"GB", 1e9},
    {"TB", 1e12},
});

} // namespace units

/// "14.2638 s", or with no unit "14.2638".
std::string timeInWords(double time, const Unit &unit, int digits = 6);

/// The unit that suits `size`: for plain bytes a multiple, and else `unit` itself.
Unit unitForSize(double size, const Unit &unit);

/// What is needed is rounded up, so that it can be given back as a limit.
enum class Rounding : uint8_t { Nearest, Up, Down };

/// "65.96 GiB", to four digits. With no unit it is the bare number, to `digits`.
std::string sizeInWords(double size, const Unit &unit, int digits = 12,
                        Rounding rounding = Rounding::Nearest);

} // namespace schedc
