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
    Interval running = {};
    /// How many messages that cell still waits for.
    int awaited = 0;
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

  const auto start = [&](int rank) {
    auto &[head, collectivesLeft, running, awaited] = rows[rank];
    const int position = head - schedule->rowBegin(rank);
    while (!collectivesLeft.empty() && collectivesLeft.front().position <= position) {
      const Instruction &collective = collectivesLeft.front().instruction;
      clock.runCollective(rank, collective.op, collective.action().stage);
      collectivesLeft = collectivesLeft.drop_front();
    }
    running = clock.runCell(rank, schedule->cell(head));
    endings.emplace(std::bit_cast<uint64_t>(clock.now(rank, Lane::Compute)), rank);
  };

  const auto tryToStart = [&](int rank) {
    Row &row = rows[rank];
    if (row.head == schedule->rowEnd(rank))
      return;
    row.awaited = clock.unsentInputsOf(schedule->cell(row.head));
    if (row.awaited == 0)
      start(rank);
  };
  const auto deliver = [&](Message message) {
    const int rank = shape.rankOf(message.consumer);
    Row &row = rows[rank];
    if (row.awaited == 0 || !takes(schedule->cell(row.head), message))
      return;
    if (--row.awaited == 0)
      start(rank);
  };

  for (int rank = 0; rank < shape.ranks; ++rank)
    tryToStart(rank);
  while (!endings.empty()) {
    const int rank = endings.top().second;
    endings.pop();
    Row &row = rows[rank];
    const Cell cell = schedule->cell(row.head);
    const Interval time = row.running;
    onCell(rank, cell, time);
    row.head = schedule->nextCell(row.head);
    for (const Step &step : cell) {
      shape.forEachSent(step.action, [&](Message message) {
        onTransfer(step, message, clock.runTransfer(message, time.end));
        deliver(message);
      });
    }
    tryToStart(rank);
  }
  assert(std::ranges::none_of(rows, &Row::awaited) && "a sound schedule has got stuck");
}

} // namespace schedc
