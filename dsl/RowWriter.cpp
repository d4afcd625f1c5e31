#include "dsl/RowWriter.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc::dsl {

RowWriter::RowWriter(Schedule &schedule, Shape padded, std::vector<std::vector<int>> chunks)
    : schedule(schedule), padded(std::move(padded)), chunks(std::move(chunks)), next(this->padded) {
  // Room for F, I and W. Pages that are never written cost nothing, and doubling costs a copy.
  schedule.steps.reserve(
      std::min(limits::actions, int64_t{3} * schedule.shape.stages() * this->padded.microbatches));
}

void RowWriter::beginRow(int rowRank) {
  rank = rowRank;
  next.beginRank(rank, chunks[rank]);
  times.clear();
  isTimed.reset();
  hasLookAheads = false;
}

void RowWriter::add(const CellStatement &cell, uint32_t offset, uint16_t phase,
                    Calculator &calculate) {
  if (isTimed.value_or(cell.time != nullptr) != (cell.time != nullptr))
    fail(offset, "either every cell of a rank has an 'at', or none has");
  isTimed = cell.time != nullptr;
  const int64_t time = cell.time ? calculate(cell.time) : 0;

  for (const ActionExpr &written : cell.actions) {
    const Action action = resolve(written, calculate);
    if (action.microbatch == none)
      hasLookAheads = true;
    else
      next.record(action);
    if (++actions > limits::actions)
      abandon(pastLimit(limits::actions, "actions", {schedule.provenance.file, offset}));
    if (cell.time)
      times.emplace_back(time, static_cast<int>(times.size()));
    const bool joinsNext = &written != &cell.actions.back();
    schedule.steps.push_back({action, written.offset, phase, joinsNext});
  }
}

void RowWriter::endRow() {
  if (hasLookAheads || !times.empty()) {
    const std::vector<int> order = runningOrder();
    if (const Step *surplus = hasLookAheads ? next.resolveLookAheads(row(), order) : nullptr)
      failSurplus(*surplus);
    for (const auto &[step, position] : llvm::zip_equal(row().vec(), order))
      row()[position] = step;
  }
  if (padded.microbatches > schedule.shape.microbatches)
    dropPadding();
  schedule.endRow();
}

llvm::MutableArrayRef<Step> RowWriter::row() {
  return llvm::MutableArrayRef(schedule.steps).drop_front(schedule.rowBegin(rank));
}

std::vector<int> RowWriter::runningOrder() {
  std::vector<int> order(row().size());
  std::iota(order.begin(), order.end(), 0);
  llvm::sort(times);
  for (const auto &[position, timed] : llvm::enumerate(times))
    order[timed.second] = static_cast<int>(position);
  return order;
}

void RowWriter::dropPadding() {
  const auto isPadding = [&](const Step &step) { return !schedule.shape.contains(step.action); };
  const llvm::MutableArrayRef<Step> steps = row();
  for (size_t index = 1; index < steps.size(); ++index)
    if (isPadding(steps[index]))
      steps[index - 1].joinsNext = false;
  const auto dropped = std::ranges::remove_if(steps, isPadding);
  schedule.steps.resize(schedule.steps.size() - dropped.size());
}

void RowWriter::fail(uint32_t offset, std::string message) const {
  abandon({Code::Syntax, std::move(message), {schedule.provenance.file, offset}});
}

void RowWriter::failSurplus(Step step) const {
  const std::vector<Copy> copies = padded.copiesOf(step.action.stage);
  const Copy own = *std::ranges::find(copies, rank, &Copy::rank);
  step.action.microbatch = own.end;
  abandon(schedule.blame(Code::Malformed, rank, step,
                         text("rank {0} runs one {1} too many: {2} would follow the last of {3}{4}",
                              rank, letterOf(step.action.pass), schedule.provenance.describe(step),
                              copies.size() > 1 ? "its copy's " : "",
                              counted(own.end - own.begin, "microbatch"))));
}

int RowWriter::indexWithin(const Expr *expr, int64_t count, const char *what,
                           const ActionExpr &written, Calculator &calculate) const {
  const int64_t index = calculate(expr);
  if (index < 0 || index >= count)
    fail(written.offset, text("{0} names {1} {2}, but they are numbered from 0 to {3}",
                              letterOf(written.pass), what, index, count - 1));
  return static_cast<int>(index);
}

/// The microbatch is `none` for an action that has to look ahead.
Action RowWriter::resolve(const ActionExpr &written, Calculator &calculate) {
  if (written.pass == Pass::Weight && !written.chunk)
    if (const std::optional<Action> weight = next.weightOfAnyChunk())
      return *weight;
  const std::vector<int> &stages = chunks[rank];
  const int chunk =
      written.chunk ? indexWithin(written.chunk, std::ssize(stages), "chunk", written, calculate)
                    : 0;
  Action action{stages[chunk], written.pass, none};
  if (written.microbatch)
    action.microbatch =
        indexWithin(written.microbatch, padded.microbatches, "microbatch", written, calculate);
  if (written.microbatch || NextMicrobatch::looksAhead(written.pass))
    return action;
  const std::optional<Action> chosen = next.of(action.stage, written.pass);
  if (!chosen)
    failSurplus({action, written.offset});
  return *chosen;
}

} // namespace schedc::dsl
