#include "dsl/Evaluate.h"

#include "dsl/Calculator.h"
#include "dsl/NextMicrobatch.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace schedc::dsl {
namespace {

/// Evaluates the `rank` block for one rank after another.
class RowWriter {
public:
  /// `padded` is the shape that the block sees. Its surplus microbatches are dropped.
  RowWriter(Schedule &schedule, const Shape &padded)
      : schedule(schedule), padded(padded), stagesOf(padded.stagesByRank()), next(padded) {
    // Pages that are never written cost nothing, and a vector that doubles costs a copy.
    schedule.steps.reserve(std::min(limits::actions, int64_t{roleCount} * padded.stages() *
                                                         schedule.shape.microbatches));
  }

  void beginRow(int rowRank) {
    rank = rowRank;
    next.beginRank();
    times.clear();
    isTimed.reset();
  }

  void add(const CellStatement &cell, uint32_t offset, uint16_t phase, Calculator &calculate) {
    if (isTimed.value_or(cell.time != nullptr) != (cell.time != nullptr))
      fail(Code::Syntax, offset, "either every cell of a rank has an 'at', or none has");
    isTimed = cell.time != nullptr;
    const int64_t time = cell.time ? calculate(cell.time) : 0;

    const int first = static_cast<int>(schedule.steps.size());
    for (const ActionExpr &written : cell.actions) {
      const Action action = resolve(written, calculate);
      next.record(action);
      if (++actions > limits::actions)
        abandon(pastLimit(limits::actions, "actions", {schedule.provenance.file, offset}));
      if (action.microbatch < schedule.shape.microbatches)
        schedule.steps.push_back({action, written.offset, phase});
    }
    if (std::ssize(schedule.steps) == first + 2)
      schedule.steps[first].joinsNext = true;
    if (cell.time && std::ssize(schedule.steps) > first)
      times.emplace_back(time, first);
  }

  void endRow() {
    if (!times.empty()) {
      llvm::sort(times);
      std::vector<Step> sorted;
      for (const auto &[time, first] : times)
        llvm::append_range(sorted, schedule.cell(first));
      llvm::copy(sorted, schedule.steps.begin() + schedule.rowBegin(rank));
    }
    schedule.endRow();
  }

private:
  [[noreturn]] void fail(Code code, uint32_t offset, std::string message) const {
    abandon({code, std::move(message), {schedule.provenance.file, offset}});
  }

  int indexWithin(const Expr *expr, int64_t count, const char *what, const ActionExpr &written,
                  Calculator &calculate) const {
    const int64_t index = calculate(expr);
    if (index < 0 || index >= count)
      fail(Code::Syntax, written.offset,
           text("{0} names {1} {2}, but they are numbered from 0 to {3}", letterOf(written.pass),
                what, index, count - 1));
    return static_cast<int>(index);
  }

  Action resolve(const ActionExpr &written, Calculator &calculate) {
    if (written.pass == Pass::Weight && !written.chunk)
      if (const std::optional<Action> weight = next.weightOfAnyChunk())
        return *weight;
    const std::vector<int> &stages = stagesOf[rank];
    const int stage = stages[written.chunk ? indexWithin(written.chunk, std::ssize(stages), "chunk",
                                                         written, calculate)
                                           : 0];
    if (written.microbatch)
      return {
          stage, written.pass,
          indexWithin(written.microbatch, padded.microbatches, "microbatch", written, calculate)};
    const std::optional<Action> action = next.of(stage, written.pass);
    if (!action) {
      const Step surplus{{stage, written.pass, padded.microbatches}, written.offset};
      abandon(
          schedule.blame(Code::Malformed, rank, surplus,
                         text("rank {0} runs one {1} too many: {2} would follow the last of {3}",
                              rank, letterOf(written.pass), schedule.provenance.describe(surplus),
                              counted(padded.microbatches, "microbatch"))));
    }
    return *action;
  }

  Schedule &schedule;
  const Shape padded;
  const std::vector<std::vector<int>> stagesOf;
  NextMicrobatch next;
  /// Those that padding drops count too, since they take as long.
  int64_t actions = 0;
  int rank = 0;
  std::optional<bool> isTimed;
  /// Each timed cell's time and first step, so that ties sort as written.
  std::vector<std::pair<int64_t, int>> times;
};

class Evaluator {
public:
  Evaluator(const Script &script, const Arguments &arguments, Shape shape, int64_t budget)
      : script(script), arguments(arguments), calculate(script, budget) {
    calculate[Ranks] = shape.ranks;
    calculate[Microbatches] = shape.microbatches;
    calculate[Chunks] = shape.stages() / shape.ranks;
    calculate[Stages] = shape.stages();
    schedule.shape = std::move(shape);
    schedule.provenance = script.provenance;
  }

  Schedule run() && {
    run(script.statements);
    return std::move(schedule);
  }

private:
  Location locate(uint32_t offset) const { return {script.provenance.file, offset}; }

  void run(const Block &block) {
    // In a file too large for the cache, a statement takes as long as this many operands.
    constexpr int stepsPerStatement = 3;
    for (const Statement &statement : block) {
      calculate.spend(statement.offset, stepsPerStatement);
      std::visit([&](const auto &form) { run(form, statement.offset); }, statement.form);
    }
  }

  void run(const Let &let, uint32_t) {
    const auto given =
        let.paramName.empty() ? arguments.params.end() : arguments.params.find(let.paramName.str());
    calculate[let.variable] =
        given == arguments.params.end() ? calculate(let.value) : given->second;
  }

  void run(const Require &require, uint32_t offset) {
    if (calculate(require.condition) == 0)
      abandon({Code::Usage, printable(require.message), locate(offset)});
  }

  void run(const Pad &pad, uint32_t offset) {
    calculate[Microbatches] = std::max(calculate[Microbatches], calculate(pad.count));
    if (auto past =
            checkSize(calculate[Ranks], calculate[Stages], calculate[Microbatches], locate(offset)))
      abandon(std::move(*past));
  }

  void run(const RankBlock &block, uint32_t) {
    Shape padded = schedule.shape;
    padded.microbatches = static_cast<int>(calculate[Microbatches]);
    RowWriter writer(schedule, padded);
    const llvm::SaveAndRestore current(rows, &writer);
    for (int rank = 0; rank < padded.ranks; ++rank) {
      calculate[block.rank] = rank;
      try {
        writer.beginRow(rank);
        run(block.body);
        writer.endRow();
      } catch (Abandoned &failure) {
        if (!std::exchange(failure.reason.rank, rank))
          failure.reason.notes.push_back(
              text("while evaluating rank {0}, with {1}", rank, padded.str()));
        throw;
      }
    }
  }

  void run(const Loop &loop, uint32_t offset) {
    const int64_t begin = calculate(loop.begin);
    const int64_t end = calculate(loop.end);
    for (int64_t counter = begin; counter < end; ++counter) {
      calculate.spend(offset);
      calculate[loop.counter] = counter;
      run(loop.body);
    }
  }

  void run(const If &branch, uint32_t) {
    run(calculate(branch.condition) != 0 ? branch.whenTrue : branch.whenFalse);
  }

  void run(const Phase &inner, uint32_t) {
    const llvm::SaveAndRestore current(phase, inner.name);
    run(inner.body);
  }

  void run(const CellStatement &cell, uint32_t offset) {
    rows->add(cell, offset, phase, calculate);
  }

  const Script &script;
  const Arguments &arguments;
  Calculator calculate;
  Schedule schedule;
  RowWriter *rows = nullptr;
  uint16_t phase = 0;
};

} // namespace

llvm::Expected<Shape> shapeFor(const Arguments &arguments, Placement placement) {
  if (!arguments.ranks || !arguments.microbatches)
    return refuse({Code::Usage,
                   "this schedule needs a shape: give the ranks (-p) and the microbatches (-m)"});
  const int64_t ranks = *arguments.ranks;
  const int64_t microbatches = *arguments.microbatches;
  const int64_t chunks = arguments.chunks.value_or(placement == Placement::Linear ? 1 : 2);
  if (std::min({ranks, microbatches, chunks}) < 1)
    return refuse(
        {Code::Usage, "ranks (-p), microbatches (-m) and chunks (-v) must each be at least 1"});
  if (placement == Placement::Linear && chunks != 1)
    return refuse(
        {Code::Usage,
         text("the linear placement has one chunk on each rank, not {0}: leave out -v", chunks)});
  // Clamped just past the limit, so that the product cannot overflow.
  const int64_t stages = std::min(ranks, limits::ranks + 1) * std::min(chunks, limits::stages + 1);
  if (std::optional<Diagnostic> past = checkSize(ranks, stages, microbatches))
    return refuse(std::move(*past));
  return Shape::placed(placement, static_cast<int>(ranks), static_cast<int>(chunks),
                       static_cast<int>(microbatches));
}

llvm::Expected<Schedule> evaluate(const Script &script, const Arguments &arguments,
                                  int64_t budget) {
  for (const auto &[name, value] : arguments.params)
    if (!llvm::is_contained(script.paramNames, name))
      return refuse(
          {Code::Usage, text("{0} has no param {1}{2}", quote(script.provenance.file->name),
                             quote(name), suggestion(name, script.paramNames))});
  llvm::Expected<Shape> shape = shapeFor(arguments, script.placement);
  if (!shape)
    return shape.takeError();
  return attempt([&] { return Evaluator(script, arguments, std::move(*shape), budget).run(); });
}

} // namespace schedc::dsl
