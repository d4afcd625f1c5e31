#include "compiler/timing/RunEagerly.h"

#include <bit>
#include <queue>

namespace schedc {

void runEagerly(const SoundSchedule &schedule, const Costs &costs,
                const CollectivePlan &collectives, CellListener onCell,
                TransferListener onTransfer) {
  struct Row {
    int head;
    llvm::ArrayRef<PlacedCollective> collectivesLeft;
    /// The time of the cell at `head`, once that has started.
    std::optional<Interval> running = {};
  };
  const Shape &shape = schedule->shape;
  Clock clock(shape, costs);
  std::vector<Row> rows;
  rows.reserve(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    rows.push_back({schedule->rowBegin(rank), collectives.of(rank)});
  // The running ranks, by when their rows go on. Times are not negative, so their bits order as
  // they do, and integers compare much faster.
  using Ending = std::pair<uint64_t, int>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings;

  const auto tryToStart = [&](int rank) {
    auto &[head, collectivesLeft, running] = rows[rank];
    if (running || head == schedule->rowEnd(rank) || !clock.canStart(schedule->cell(head)))
      return;
    const int position = head - schedule->rowBegin(rank);
    while (!collectivesLeft.empty() && collectivesLeft.front().position <= position) {
      const Instruction &collective = collectivesLeft.front().instruction;
      clock.runCollective(rank, collective.op, collective.action().stage);
      collectivesLeft = collectivesLeft.drop_front();
    }
    running = clock.runCell(rank, schedule->cell(head));
    endings.emplace(std::bit_cast<uint64_t>(clock.now(rank, Lane::Compute)), rank);
  };

  for (int rank = 0; rank < shape.ranks; ++rank)
    tryToStart(rank);
  while (!endings.empty()) {
    const int rank = endings.top().second;
    endings.pop();
    Row &row = rows[rank];
    const Cell cell = schedule->cell(row.head);
    const Interval time = std::exchange(row.running, std::nullopt).value_or(Interval());
    onCell(rank, cell, time);
    row.head = schedule->nextCell(row.head);
    for (const Step &step : cell) {
      shape.forEachSent(step.action, [&](Message message) {
        onTransfer(step, message, clock.runTransfer(message, time.end));
        tryToStart(shape.rankOf(message.consumer));
      });
    }
    tryToStart(rank);
  }
}

} // namespace schedc
