#include "dsl/Evaluate.h"

#include "compiler/ShapeBuilder.h"
#include "dsl/RowWriter.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace schedc::dsl {
namespace {

class Evaluator {
public:
  Evaluator(const Script &script, const Arguments &arguments, Shape shape, int64_t budget)
      : script(script), arguments(arguments), calculate(script, budget), given(std::move(shape)),
        chunks(given.stagesByRank()) {
    calculate[Ranks] = given.ranks;
    calculate[Microbatches] = given.microbatches;
    calculate[Chunks] =
        script.placement ? given.stages() / given.ranks : arguments.chunks.value_or(1);
    calculate[Stages] = given.stages();
  }

  Schedule run() && {
    run(script.statements);
    assert(rankBlock && "the parser sees to it that there is one");
    calculate[Microbatches] = microbatchesAtRankBlock;
    return writeRows();
  }

  int64_t findSlices() && {
    checksRequirements = false;
    run(script.statements);
    return declarations.slices();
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
    const auto defined =
        let.paramName.empty() ? arguments.params.end() : arguments.params.find(let.paramName.str());
    calculate[let.variable] =
        defined == arguments.params.end() ? calculate(let.value) : defined->second;
  }

  void run(const Require &require, uint32_t offset) {
    if (checksRequirements && calculate(require.condition) == 0)
      abandon({Code::Usage, printable(require.message), locate(offset)});
  }

  void run(const Pad &pad, uint32_t offset) {
    calculate[Microbatches] = std::max(calculate[Microbatches], calculate(pad.count));
    if (auto past =
            checkSize(calculate[Ranks], calculate[Stages], calculate[Microbatches], locate(offset)))
      abandon(std::move(*past));
  }

  void run(const StageStatement &statement, uint32_t offset) {
    const int64_t stage = calculate(statement.stage);
    const int64_t rank = calculate(statement.rank);
    std::optional<ShapeBuilder::Range> takes;
    if (statement.begin)
      takes = {calculate(statement.begin), calculate(statement.end)};
    declarations.addStage(stage, rank, takes, locate(offset));
    calculate[Stages] = declarations.stages();
    if (rank >= 0 && rank < given.ranks) // The declarations refuse any other, and a large stage.
      chunks[rank].push_back(static_cast<int>(std::min(stage, limits::stages)));
  }

  void run(const EdgeStatement &edge, uint32_t offset) {
    const int64_t from = calculate(edge.from);
    declarations.addEdge(from, calculate(edge.to), locate(offset));
  }

  void run(const SlicesStatement &slices, uint32_t offset) {
    declarations.setSlices(calculate(slices.count), locate(offset));
  }

  /// It runs last, since declarations may follow it.
  void run(const RankBlock &block, uint32_t) {
    rankBlock = &block;
    microbatchesAtRankBlock = calculate[Microbatches];
  }

  Schedule writeRows() {
    Shape padded = given;
    padded.microbatches = static_cast<int>(calculate[Microbatches]);
    declarations.checkSlicesDivide(given.microbatches);
    padded = declarations.build(padded, locate(0));

    Schedule schedule;
    schedule.shape = padded.truncated(given.microbatches);
    schedule.provenance = script.provenance;
    RowWriter writer(schedule, padded, std::move(chunks));
    const llvm::SaveAndRestore current(rows, &writer);
    for (int rank = 0; rank < padded.ranks; ++rank) {
      calculate[rankBlock->rank] = rank;
      try {
        writer.beginRow(rank);
        run(rankBlock->body);
        writer.endRow();
      } catch (Abandoned &failure) {
        if (!std::exchange(failure.reason.rank, rank))
          failure.reason.notes.push_back(
              text("while evaluating rank {0}, with {1}", rank, padded.str()));
        throw;
      }
    }
    return schedule;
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
  /// What the arguments and `place` say.
  const Shape given;
  ShapeBuilder declarations;
  /// Each rank's stages, in the order of their declarations.
  std::vector<std::vector<int>> chunks;
  bool checksRequirements = true;
  const RankBlock *rankBlock = nullptr;
  int64_t microbatchesAtRankBlock = 0;
  RowWriter *rows = nullptr;
  uint16_t phase = 0;
};

} // namespace

llvm::Expected<Shape> shapeFor(const Arguments &arguments, std::optional<Placement> placement) {
  if (!arguments.ranks || !arguments.microbatches)
    return refuse({Code::Usage,
                   "this schedule needs a shape: give the ranks (-p) and the microbatches (-m)"});
  const int64_t ranks = *arguments.ranks;
  const int64_t microbatches = *arguments.microbatches;
  const int64_t chunks =
      arguments.chunks.value_or(placement.value_or(Placement::Linear) == Placement::Linear ? 1 : 2);
  if (std::min({ranks, microbatches, chunks}) < 1)
    return refuse(
        {Code::Usage, "ranks (-p), microbatches (-m) and chunks (-v) must each be at least 1"});
  if (placement == Placement::Linear && chunks != 1)
    return refuse(
        {Code::Usage,
         text("the linear placement has one chunk on each rank, not {0}: leave out -v", chunks)});
  // Clamped just past the limit, so that the product cannot overflow.
  const int64_t stages = std::min(ranks, limits::ranks + 1) * std::min(chunks, limits::stages + 1);
  // A file that declares its stages has them counted afterwards.
  if (std::optional<Diagnostic> past = checkSize(ranks, placement ? stages : 1, microbatches))
    return refuse(std::move(*past));
  if (!placement)
    return Shape{static_cast<int>(ranks), static_cast<int>(microbatches), {}};
  return Shape::placed(*placement, static_cast<int>(ranks), static_cast<int>(chunks),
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

Arguments inPieces(const Script &script, Arguments arguments) {
  const auto findSlices = [&] {
    const Shape shape = orAbandon(shapeFor(arguments, script.placement));
    return Evaluator(script, arguments, shape, limits::evaluationSteps).findSlices();
  };
  // Whatever fails here fails again, and is reported, when the script is evaluated.
  const std::optional<int64_t> slices = llvm::expectedToOptional(attempt(findSlices));
  if (slices && arguments.microbatches)
    *arguments.microbatches *= std::min(*slices, limits::actions + 1);
  return arguments;
}

} // namespace schedc::dsl
