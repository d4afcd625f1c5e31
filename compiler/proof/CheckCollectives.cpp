#include "compiler/proof/CheckCollectives.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

struct StageState {
  const Instruction *gather = nullptr;
  const Instruction *reduce = nullptr;
  const Instruction *lastGradient = nullptr;
  bool hasComputed = false;
  /// One fault of each kind is enough to report for a stage: the rest follow from it.
  bool isShardingBlamed = false;
  bool isReductionBlamed = false;
};

class Checker {
public:
  Checker(const Program &program, Collectives expected)
      : program(program), expected(expected), stages(program.shape.stages()) {}

  std::vector<Diagnostic> run() && {
    for (const auto &[rank, held] : llvm::enumerate(program.shape.stagesByRank())) {
      for (const int stage : held) // Another rank may have had a copy of it.
        stages[stage] = {};
      for (const Instruction &instruction : program.ranks[rank].instructions)
        if (!instruction.isTransfer() && computes(instruction.action().pass))
          visit(static_cast<int>(rank), instruction);
      for (const int stage : held)
        finish(static_cast<int>(rank), stage);
    }
    return std::move(faults);
  }

private:
  void finish(int rank, int stage) {
    const StageState &state = stages[stage];
    if (expected.reduce && state.lastGradient && !state.reduce)
      report(Code::ReduceGrad, rank, *state.lastGradient,
             text("is not followed by {0}REDUCE_GRAD, so the stage's gradients are never reduced "
                  "or scaled",
                  stage));
    if (state.gather)
      report(Code::Resharded, rank, *state.gather,
             text("is not followed by {0}RESHARD, so the next step cannot start", stage));
  }

  void visit(int rank, const Instruction &instruction) {
    StageState &state = stages[instruction.action().stage];
    if (instruction.op == Op::Compute)
      visitCompute(rank, instruction, state);
    else if (instruction.op == Op::Reduce)
      visitReduce(rank, instruction, state);
    else
      visitSharding(rank, instruction, state);
  }

  void visitCompute(int rank, const Instruction &instruction, StageState &state) {
    if (expected.shard && !state.gather)
      report(Code::Resharded, rank, instruction,
             "computes on a resharded stage: it needs an UNSHARD first");
    state.hasComputed = true;
    if (!givesWeightGradient(instruction.action().pass))
      return;
    state.lastGradient = &instruction;
    if (state.reduce && !state.isReductionBlamed)
      report(Code::ReduceGrad, rank, *state.reduce,
             text("comes too early: {0} adds to the gradients after it",
                  program.describe(instruction)));
  }

  void visitReduce(int rank, const Instruction &instruction, StageState &state) {
    if (state.reduce)
      report(Code::ReduceGrad, rank, instruction,
             "is repeated, so the gradients are reduced and scaled twice");
    state.reduce = &instruction;
  }

  void visitSharding(int rank, const Instruction &instruction, StageState &state) {
    const bool gathers = instruction.op == Op::Gather;
    if (gathers == (state.gather != nullptr))
      report(Code::Resharded, rank, instruction,
             gathers ? "finds the stage unsharded already" : "finds the stage resharded already");
    else if (!gathers && !state.hasComputed)
      report(Code::Resharded, rank, instruction, "comes before the stage has computed anything");
    state.gather = gathers ? &instruction : nullptr;
    state.hasComputed = false;
  }

  void report(Code code, int rank, const Instruction &instruction, const std::string &why) {
    constexpr size_t mostFaults = 16;
    StageState &state = stages[instruction.action().stage];
    bool &isBlamed = code == Code::ReduceGrad ? state.isReductionBlamed : state.isShardingBlamed;
    if (!std::exchange(isBlamed, true) && faults.size() < mostFaults)
      faults.push_back(program.accuse(code, rank, instruction, why));
  }

  const Program &program;
  Collectives expected;
  std::vector<StageState> stages;
  std::vector<Diagnostic> faults;
};

} // namespace

std::vector<Diagnostic> checkCollectives(const Program &program, Collectives expected) {
  return Checker(program, expected).run();
}

} // namespace schedc
