#include "compiler/proof/Memory.h"

#include "llvm/ADT/STLExtras.h"

#include <map>
#include <numeric>
#include <set>

namespace schedc {
namespace {

/// Of each kind, in the message of an overflow.
constexpr size_t mostNotes = 16;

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

/// "3 x 2" for equal sizes, and else their sum.
std::string amountOf(llvm::ArrayRef<double> sizes, const Unit &unit) {
  if (llvm::all_equal(sizes))
    return text("{0} x {1}", sizes.size(), sizeInWords(sizes.front(), unit));
  return sizeInWords(std::accumulate(sizes.begin(), sizes.end(), 0.0), unit);
}

// These two round away from each other, so that a need never looks equal to the limit it passes.
std::string needInWords(double size, const Costs &costs) {
  return sizeInWords(size, costs.memoryUnit, 12, Rounding::Up);
}

std::string limitInWords(double size, const Costs &costs) {
  return sizeInWords(size, costs.memoryUnit, 12, Rounding::Down);
}

std::vector<std::string> abridged(std::vector<std::string> notes) {
  if (notes.size() > mostNotes) {
    notes.resize(mostNotes);
    notes.emplace_back("alive: more, in later stages");
  }
  return notes;
}

double growthBy(const Instruction &collective, const Costs &costs) {
  const double size = costs.stages[collective.action().stage].gathered;
  if (collective.op == Op::Reduce)
    return 0;
  return collective.op == Op::Gather ? size : -size;
}

} // namespace

std::vector<double> bufferMemory(const Program &program, const Costs &costs) {
  std::vector<double> totals;
  for (const RankProgram &rank : program.ranks) {
    std::vector<double> sizes(rank.slots);
    for (const Instruction &instruction : rank.instructions) {
      if (!instruction.isTransfer())
        continue;
      double &size = sizes[instruction.slot()];
      size = std::max(size, costs.sizeOf(instruction.message()));
    }
    totals.push_back(std::accumulate(sizes.begin(), sizes.end(), 0.0));
  }
  return totals;
}

MemoryModel::MemoryModel(const SoundSchedule &schedule, const Costs &costs,
                         std::vector<double> buffers, CollectivePlan collectives)
    : schedule(schedule), costs(costs), statics(schedule->shape.ranks), buffers(std::move(buffers)),
      collectives(std::move(collectives)) {
  this->buffers.resize(schedule->shape.ranks);
  for (const auto &[rank, stages] : llvm::enumerate(schedule->shape.stagesByRank()))
    for (const int stage : stages)
      statics[rank] += costs.stages[stage].staticMemory;
}

void MemoryModel::forEachLevel(int rank,
                               llvm::function_ref<void(int, double, double)> visit) const {
  long double level = floorOf(rank); // The extra digits keep a long row from drifting.
  llvm::ArrayRef<PlacedCollective> pending = collectives.of(rank);
  const int begin = schedule->rowBegin(rank);
  for (int cell = begin; cell < schedule->rowEnd(rank); cell = schedule->nextCell(cell)) {
    // A gather may come just before a release, and that moment counts towards the next cell.
    long double afterGather = 0;
    for (; !pending.empty() && pending.front().position <= cell - begin;
         pending = pending.drop_front()) {
      level += growthBy(pending.front().instruction, costs);
      if (pending.front().instruction.op == Op::Gather)
        afterGather = std::max(afterGather, level);
    }
    long double freed = 0;
    for (const Step &step : schedule->cell(cell)) {
      const MemoryChange change = memoryChangeOf(step.action, costs, schedule);
      level += change.taken;
      freed += change.freed;
    }
    const auto during = static_cast<double>(std::max(level, afterGather));
    level -= freed;
    visit(cell, during, static_cast<double>(level));
  }
}

std::vector<double> MemoryModel::peaks() const {
  std::vector<double> result(schedule->shape.ranks);
  for (int rank = 0; rank < schedule->shape.ranks; ++rank) {
    result[rank] = floorOf(rank);
    forEachLevel(rank, [&](int, double during, double after) {
      result[rank] = std::max({result[rank], during, after});
    });
  }
  return result;
}

std::vector<double> MemoryModel::hostPeaks() const {
  std::vector<double> result(schedule->shape.ranks);
  for (int rank = 0; rank < schedule->shape.ranks && schedule.uses(Pass::Offload); ++rank) {
    long double level = 0;
    for (const Step &step : schedule->row(rank)) {
      const std::optional<Pass> previous = schedule.previousInRecipe(step.action);
      const bool hadCopy = previous && verbOf(*previous).keepsHostCopy;
      const double size = costs.sizeOf(Value::Activation, step.action);
      if (step.action.verb().keepsHostCopy != hadCopy)
        level += hadCopy ? -size : size;
      result[rank] = std::max(result[rank], static_cast<double>(level));
    }
  }
  return result;
}

llvm::Error MemoryModel::checkWithin(double limit) const {
  const std::vector<double> peak = peaks();
  for (int rank = 0; rank < schedule->shape.ranks; ++rank) {
    if (fitsWithin(peak[rank], limit))
      continue;
    std::optional<Diagnostic> overflow;
    forEachLevel(rank, [&](int cell, double during, double after) {
      const bool onceEnded = fitsWithin(during, limit);
      if (!overflow && !fitsWithin(std::max(during, after), limit))
        overflow = explainOverflow(rank, cell, onceEnded, onceEnded ? after : during, limit);
    });
    // Without such a cell, it is the weights alone: the rank's copies take no microbatch.
    const Diagnostic atRest{Code::Memory,
                            text("rank {0} needs {1} of static memory, but the memory limit is {2}",
                                 rank, needInWords(peak[rank], costs), limitInWords(limit, costs)),
                            {},
                            rank};
    return refuse(
        overflow.value_or(atRest).note(text("the least limit that this schedule fits is {0}",
                                            needInWords(std::ranges::max(peak), costs))));
  }
  return llvm::Error::success();
}

Diagnostic MemoryModel::explainOverflow(int rank, int cell, bool onceEnded, double needed,
                                        double limit) const {
  const Cell steps = schedule->cell(cell);
  const bool blamesSecond = (steps.front().action.pass == Pass::Forward) == onceEnded;
  const Step &guilty = blamesSecond ? steps.back() : steps.front();
  Diagnostic result = schedule->blame(Code::Memory, rank, guilty,
                                      text("rank {0} needs {1} at {2}, but the memory limit is {3}",
                                           rank, needInWords(needed, costs),
                                           schedule->provenance.describe(guilty, nameOf(steps)),
                                           limitInWords(limit, costs)));
  if (!schedule.isInference())
    result.notes = abridged(listValuesAlive(rank, cell, onceEnded));
  llvm::append_range(result.notes, abridged(listGathered(rank, cell)));
  if (statics[rank] > 0)
    result.notes.push_back(
        text("alive: {0} of static memory", sizeInWords(statics[rank], costs.memoryUnit)));
  if (buffers[rank] > 0)
    result.notes.push_back(
        text("alive: {0} of message buffers", sizeInWords(buffers[rank], costs.memoryUnit)));
  return result;
}

std::vector<std::string> MemoryModel::listValuesAlive(int rank, int cell, bool onceEnded) const {
  // By stage and microbatch.
  std::map<std::pair<int, int>, Value> held;
  for (int step = schedule->rowBegin(rank); step < schedule->nextCell(cell); ++step) {
    const Action action = schedule->steps[step].action;
    const bool hasEnded = step < cell || onceEnded;
    if (!hasEnded && action.verb().makes != Value::Activation)
      continue;
    const std::pair<int, int> key = {action.stage, action.microbatch};
    held[key] = valueMadeBy(action, schedule.has(action.as(Pass::Recompute)));
    if (held[key] == Value::Nothing)
      held.erase(key);
  }

  std::map<std::pair<int, Value>, std::vector<int>> microbatchesOf;
  for (const auto &[key, value] : held)
    microbatchesOf[{key.first, value}].push_back(key.second);
  // In the order of `Value`.
  static constexpr std::array wording = {"", "of activations in", "retained for W by",
                                         "kept for R by"};
  std::vector<std::string> notes;
  for (const auto &[key, microbatches] : microbatchesOf) {
    const auto [stage, value] = key;
    std::vector<double> sizes;
    for (const int microbatch : microbatches)
      sizes.push_back(costs.sizeOf(value, {stage, Pass::Forward, microbatch}));
    notes.push_back(text("alive: {0} {1} stage {2}, {3}", amountOf(sizes, costs.memoryUnit),
                         wording[static_cast<size_t>(value)], stage,
                         listMicrobatches(microbatches)));
  }
  return notes;
}

/// The stages that are whole at `cell`, or were at a gather just before it.
std::vector<std::string> MemoryModel::listGathered(int rank, int cell) const {
  const int position = cell - schedule->rowBegin(rank);
  std::set<int> whole;
  std::set<int> wholeAtGather;
  for (const auto &[before, instruction] : collectives.of(rank)) {
    if (before > position)
      break;
    if (instruction.op == Op::Gather)
      whole.insert(instruction.action().stage);
    else if (instruction.op == Op::Release)
      whole.erase(instruction.action().stage);
    if (before == position && instruction.op == Op::Gather)
      wholeAtGather = whole;
  }
  whole.merge(wholeAtGather);
  std::vector<std::string> notes;
  for (const int stage : whole)
    if (const double size = costs.stages[stage].gathered; size > 0)
      notes.push_back(text("alive: {0} of gathered weights in stage {1}",
                           sizeInWords(size, costs.memoryUnit), stage));
  return notes;
}

} // namespace schedc
