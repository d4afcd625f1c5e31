#include "compiler/proof/CheckCollectives.h"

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
    for (int rank = 0; rank < program.shape.ranks; ++rank)
      for (const Instruction &each : program.ranks[rank].instructions)
        if (!each.isTransfer())
          visit(rank, each);
    for (int stage = 0; stage < program.shape.stages(); ++stage) {
      const StageState &state = stages[stage];
      const int rank = program.shape.rankOfStage[stage];
      if (expected.reduce && state.lastGradient && !state.reduce)
        report(Code::ReduceGrad, rank, *state.lastGradient,
               text("is not followed by {0}REDUCE_GRAD, so the stage's gradients are never reduced "
                    "or scaled",
                    stage));
      if (state.gather)
        report(Code::Resharded, rank, *state.gather,
               text("is not followed by {0}RESHARD, so the next step cannot start", stage));
    }
    return std::move(faults);
  }

private:
  void visit(int rank, const Instruction &each) {
    StageState &state = stages[each.action().stage];
    if (each.op == Op::Compute)
      visitCompute(rank, each, state);
    else if (each.op == Op::Reduce)
      visitReduce(rank, each, state);
    else
      visitSharding(rank, each, state);
  }

  void visitCompute(int rank, const Instruction &each, StageState &state) {
    if (expected.shard && !state.gather)
      report(Code::Resharded, rank, each,
             "computes on a resharded stage: it needs an UNSHARD first");
    state.hasComputed = true;
    if (!givesWeightGradient(each.action().pass))
      return;
    state.lastGradient = &each;
    if (state.reduce && !state.isReductionBlamed)
      report(Code::ReduceGrad, rank, *state.reduce,
             text("comes too early: {0} adds to the gradients after it", program.describe(each)));
  }

  void visitReduce(int rank, const Instruction &each, StageState &state) {
    if (state.reduce)
      report(Code::ReduceGrad, rank, each,
             "is repeated, so the gradients are reduced and scaled twice");
    state.reduce = &each;
  }

  void visitSharding(int rank, const Instruction &each, StageState &state) {
    const bool gathers = each.op == Op::Gather;
    if (gathers == (state.gather != nullptr))
      report(Code::Resharded, rank, each,
             gathers ? "finds the stage unsharded already" : "finds the stage resharded already");
    else if (!gathers && !state.hasComputed)
      report(Code::Resharded, rank, each, "comes before the stage has computed anything");
    state.gather = gathers ? &each : nullptr;
    state.hasComputed = false;
  }

  void report(Code code, int rank, const Instruction &each, const std::string &why) {
    constexpr size_t mostFaults = 16;
    StageState &state = stages[each.action().stage];
    bool &isBlamed = code == Code::ReduceGrad ? state.isReductionBlamed : state.isShardingBlamed;
    if (!std::exchange(isBlamed, true) && faults.size() < mostFaults)
      faults.push_back(program.accuse(code, rank, each, why));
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
