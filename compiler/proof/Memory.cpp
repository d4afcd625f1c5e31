#include "compiler/proof/Memory.h"

#include "llvm/ADT/STLExtras.h"

#include <map>
#include <numeric>

namespace schedc {
namespace {

/// "microbatches 0-3, 7", for rising numbers.
std::string listMicrobatches(llvm::ArrayRef<int> numbers) {
  constexpr size_t longest = 80;
  std::string list = numbers.size() == 1 ? "microbatch " : "microbatches ";
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    if (list.size() > longest)
      return list + ", ...";
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1)
      ++last;
    list += (first == 0 ? "" : ", ") + std::to_string(numbers[first]);
    if (last > first)
      list += "-" + std::to_string(numbers[last]);
  }
  return list;
}

} // namespace

std::vector<double> bufferMemory(const Program &program, const Costs &costs) {
  std::vector<double> totals;
  for (const RankProgram &rank : program.ranks) {
    std::vector<double> sizes(rank.slots);
    for (const Instruction &each : rank.instructions) {
      if (!each.isTransfer())
        continue;
      double &size = sizes[each.op == Op::Send ? each.reads : each.writes];
      size = std::max(size, costs.sizeSentBy(Program::producerFor(each)));
    }
    totals.push_back(std::accumulate(sizes.begin(), sizes.end(), 0.0));
  }
  return totals;
}

MemoryModel::MemoryModel(const SoundSchedule &schedule, const Costs &costs,
                         std::vector<double> buffers)
    : schedule(schedule), costs(costs), statics(schedule->shape.ranks),
      buffers(std::move(buffers)) {
  this->buffers.resize(schedule->shape.ranks);
  for (int stage = 0; stage < schedule->shape.stages(); ++stage)
    statics[schedule->shape.rankOfStage[stage]] += costs.stages[stage].staticMemory;
}

void MemoryModel::forEachLevel(int rank,
                               llvm::function_ref<void(int, double, double)> visit) const {
  const bool keepsActivations = !schedule.isInference();
  long double level = floorOf(rank); // The extra digits keep a long row from drifting.
  for (int at = schedule->rowBegin(rank); at < schedule->rowEnd(rank);
       at = schedule->nextCell(at)) {
    const Cell cell = keepsActivations ? schedule->cell(at) : Cell();
    for (const Step &step : cell)
      level += memoryTakenBy(step.action, costs);
    const auto during = static_cast<double>(level);
    for (const Step &step : cell)
      level -= memoryFreedBy(step.action, costs);
    visit(at, during, static_cast<double>(level));
  }
}

std::vector<double> MemoryModel::peaks() const {
  std::vector<double> result(schedule->shape.ranks);
  for (int rank = 0; rank < schedule->shape.ranks; ++rank)
    forEachLevel(rank, [&](int, double during, double after) {
      result[rank] = std::max({result[rank], during, after});
    });
  return result;
}

llvm::Error MemoryModel::checkWithin(double limit) const {
  const std::vector<double> peak = peaks();
  for (int rank = 0; rank < schedule->shape.ranks; ++rank) {
    std::optional<Diagnostic> overflow;
    forEachLevel(rank, [&](int cell, double during, double after) {
      const bool onceEnded = fitsWithin(during, limit);
      if (!overflow && !fitsWithin(std::max(during, after), limit))
        overflow = explainOverflow(rank, cell, onceEnded, onceEnded ? after : during, limit);
    });
    if (overflow)
      return refuse(std::move(*overflow).note(
          text("the least limit that this schedule fits is {0}", number(std::ranges::max(peak)))));
  }
  return llvm::Error::success();
}

Diagnostic MemoryModel::explainOverflow(int rank, int cell, bool onceEnded, double needed,
                                        double limit) const {
  const Cell steps = schedule->cell(cell);
  const bool blamesSecond = (steps.front().action.pass == Pass::Forward) == onceEnded;
  const Step &guilty = blamesSecond ? steps.back() : steps.front();
  Diagnostic result = schedule->blame(
      Code::Memory, rank, guilty,
      text("rank {0} needs {1} at {2}, but the memory limit is {3}", rank, number(needed),
           schedule->provenance.describe(guilty, nameOf(steps)), number(limit)));

  // Keyed by stage, and by whether only the retained part is left.
  std::map<std::pair<int, bool>, std::vector<int>> alive;
  const int started = schedule.isInference() ? 0 : schedule->nextCell(cell);
  const int ended = onceEnded ? started : cell;
  for (int at = schedule->rowBegin(rank); at < started; ++at) {
    const Action action = schedule->steps[at].action;
    if (action.pass != Pass::Forward)
      continue;
    const bool isRetained = schedule.stepOf(action.as(Pass::Input)) < ended;
    if (!isRetained || schedule.stepOf(action.as(Pass::Weight)) >= ended)
      alive[{action.stage, isRetained}].push_back(action.microbatch);
  }
  constexpr size_t mostNotes = 16;
  for (auto &[key, microbatches] : alive) {
    if (result.notes.size() == mostNotes) {
      result.notes.emplace_back("alive: more, in later stages");
      break;
    }
    const auto [stage, isRetained] = key;
    llvm::sort(microbatches);
    const double each = isRetained ? costs.stages[stage].retained : costs.stages[stage].activation;
    result.notes.push_back(text("alive: {0} x {1} {2} stage {3}, {4}", microbatches.size(),
                                number(each),
                                isRetained ? "retained for W by" : "of activations in", stage,
                                listMicrobatches(microbatches)));
  }
  if (statics[rank] > 0)
    result.notes.push_back(text("alive: {0} of static memory", number(statics[rank])));
  if (buffers[rank] > 0)
    result.notes.push_back(text("alive: {0} of message buffers", number(buffers[rank])));
  return result;
}

} // namespace schedc
