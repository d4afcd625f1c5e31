#include "runtime/CompiledScheduleImpl.h"
#include "runtime/streams/Streams.h"
#include "simulator/Simulate.h"
#include "tools/bench/runtime/Benchmarks.h"
#include "tools/common/TextTable.h"

#include <ATen/ops/ones.h>

#include <barrier>
#include <numeric>

namespace schedc::bench {
namespace {

constexpr int ranks = 4;
constexpr int microbatches = 8;

/// Unequal stages of 8 to 20 ms. They sleep, so that four ranks need no four cores.
Costs knownCosts(int stages) {
  Costs costs(stages);
  for (int index = 0; index < stages; ++index) {
    StageCosts &stage = costs.stages[index];
    stage.forward = 0.010 + 0.002 * (index % 3);
    stage.backwardInput = 0.020 - 0.003 * (index % 4);
    stage.backwardWeight = 0.008 + 0.003 * (index % 2);
    stage.backward = stage.backwardInput + stage.backwardWeight;
  }
  return costs;
}

/// `tensor`, with a backward that takes `seconds`.
at::Tensor slowToDifferentiate(const at::Tensor &tensor, double seconds) {
  at::Tensor copy = tensor.clone();
  copy.register_hook(
      [seconds](const at::Tensor &) { std::this_thread::sleep_for(Seconds(seconds)); });
  return copy;
}

Stage stageOf(const StageCosts &costs) {
  const at::Tensor weight = at::ones({1}).requires_grad_();
  return {[=](const Tensors &in) {
    std::this_thread::sleep_for(Seconds(costs.forward));
    if (!in[0].requires_grad())
      return Tensors{in[0].add(slowToDifferentiate(weight, costs.backward))};
    return Tensors{slowToDifferentiate(in[0], costs.backwardInput)
                       .add(slowToDifferentiate(weight, costs.backwardWeight))};
  }};
}

double measuredSeconds(const CompiledSchedule &schedule, const Costs &costs) {
  std::vector<double> marks;
  std::barrier together(ranks, [&]() noexcept { marks.push_back(secondsSinceEpoch()); });
  constexpr int steps = 5;
  runOnThreads(ranks, {}, [&](const Mesh &mesh) {
    std::vector<Stage> stages;
    for (const int stage : schedule.stagesOf(mesh.rank()))
      stages.push_back(stageOf(costs.stages[stage]));
    Pipeline pipeline(schedule, mesh, stages,
                      [](const Tensors &out, const Tensors &) { return out[0].sum(); });
    for (int step = 0; step <= steps; ++step) {
      pipeline.step({{at::ones({microbatches, 1})}});
      together.arrive_and_wait();
    }
  });
  std::adjacent_difference(marks.begin(), marks.end(), marks.begin());
  return median({marks.begin() + 1, marks.end()});
}

} // namespace

void prediction() {
  TextTable table("lrrr");
  table.addRow({"schedule", "simulated ms", "measured ms", "error"});
  for (const char *name : {"gpipe", "1f1b", "interleaved-1f1b", "zb-h1", "zbv"}) {
    const CompiledSchedule schedule(name, {.ranks = ranks, .microbatches = microbatches});
    Costs costs = knownCosts(schedule.stages());
    // The first stage has no input gradient, so its W is its whole backward.
    costs.stages[0].backwardInput = 0;
    costs.stages[0].backwardWeight = costs.stages[0].backward;
    const double simulated = orThrow(simulate(schedule.impl().source, costs)).makespan();
    const double measured =
        measuredSeconds(CompiledSchedule(std::make_shared<CompiledSchedule::Impl>(
                            CompiledSchedule::Impl{schedule.impl().source, costs})),
                        costs);
    table.addRow({name, text("{0:F1}", 1e3 * simulated), text("{0:F1}", 1e3 * measured),
                  text("{0:P1}", measured / simulated - 1)});
  }
  table.print(llvm::outs() << "\nStep time with stages of known duration (target: within 5%)\n");
}

} // namespace schedc::bench
