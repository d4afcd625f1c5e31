// The largest inputs that schedc accepts. docs/checking.md lists them for users.
#pragma once

#include <cstdint>

namespace schedc::limits {

inline constexpr int64_t ranks = 65'536;
inline constexpr int64_t stages = 1'048'576;
inline constexpr int64_t edges = stages;
/// Also bounds stages x microbatches, since each pair needs a forward, and edges x microbatches.
inline constexpr int64_t actions = 25'000'000;
inline constexpr int64_t communicationCells = 3 * actions;
inline constexpr int64_t phases = 4'096;
inline constexpr int64_t params = 4'096;
/// Keeps every offset into a file within 32 bits.
inline constexpr int64_t fileBytes = int64_t{1} << 30;
inline constexpr int64_t scriptBytes = int64_t{8} << 20;
inline constexpr int64_t nesting = 1'000;
inline constexpr int64_t evaluationSteps = 600'000'000;
/// For `check` over ranges of shapes: the sum of ranks x chunks x microbatches.
inline constexpr int64_t forwardsInRanges = 4 * actions;
inline constexpr int64_t actionsInPicture = 50'000;
inline constexpr int64_t actionsInPage = 1'000'000;
inline constexpr int64_t actionsExplained = 1'000'000;
/// Keeps sums and quotients of costs finite.
inline constexpr double cost = 1e100;
inline constexpr double scale = 1e50;

} // namespace schedc::limits
