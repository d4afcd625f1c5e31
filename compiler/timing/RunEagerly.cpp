#include "compiler/timing/RunEagerly.h"

#include "llvm/ADT/STLExtras.h"

#include <bit>
#include <queue>

namespace schedc {

void runEagerly(const SoundSchedule &schedule, const Costs &costs, CellListener onCell,
                TransferListener onTransfer) {
  const Shape &shape = schedule->shape;
  Clock clock(shape, costs);
  std::vector<int> heads(schedule->rowStarts.begin(), schedule->rowStarts.end() - 1);
  // The time of the cell that each rank is running, and the running ranks by when that ends.
  constexpr Interval idle = {Clock::notYet, Clock::notYet};
  std::vector<Interval> running(shape.ranks, idle);
  // Times are not negative, so their bits order as they do, and integers compare much faster.
  using Ending = std::pair<uint64_t, int>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings;

  const auto tryToStart = [&](int rank) {
    if (running[rank] != idle || heads[rank] == schedule->rowEnd(rank))
      return;
    const Cell cell = schedule->cell(heads[rank]);
    if (llvm::any_of(
            cell, [&](const Step &step) { return clock.arrivalFor(step.action) == Clock::notYet; }))
      return;
    const Interval time = clock.runCell(rank, cell);
    running[rank] = time;
    endings.emplace(std::bit_cast<uint64_t>(time.end), rank);
  };

  for (int rank = 0; rank < shape.ranks; ++rank)
    tryToStart(rank);
  while (!endings.empty()) {
    const int rank = endings.top().second;
    endings.pop();
    const Cell cell = schedule->cell(heads[rank]);
    const Interval time = std::exchange(running[rank], idle);
    onCell(rank, cell, time);
    heads[rank] = schedule->nextCell(heads[rank]);
    for (const Step &step : cell) {
      if (const int peer = shape.destinationOf(step.action); peer != none) {
        onTransfer(step, clock.runTransfer(step.action, time.end));
        tryToStart(peer);
      }
    }
    tryToStart(rank);
  }
}

} // namespace schedc
