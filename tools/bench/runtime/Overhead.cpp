#include "compiler/lowering/Lower.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/execute/Executor.h"
#include "tools/bench/runtime/Benchmarks.h"
#include "tools/common/TextTable.h"

#include <ATen/ops/zeros.h>

namespace schedc::bench {
namespace {

/// Peers that are always ready, so that no time goes on waiting for them.
struct InstantTransport final : Transport {
  void send(const at::Tensor &, int) override {}
  void receive(const at::Tensor &, int) override {}
  Job allReduce(const at::Tensor &) override { return {}; }
  Job allGather(const at::Tensor &, const at::Tensor &) override { return {}; }
  Job reduceScatter(const at::Tensor &, const at::Tensor &) override { return {}; }
  void abort() override {}
};

/// The first of two ranks, with a stage that does nothing: all of the time is the executor's.
std::pair<size_t, double> microsecondsEach(int microbatches) {
  const CompiledSchedule schedule("1f1b", {.ranks = 2, .microbatches = microbatches});
  const ProvedProgram program = orThrow(lower(schedule.impl().source, schedule.impl().costs));
  const std::vector<std::shared_ptr<Channel>> channels = makeThreadChannels(2);
  const std::jthread second([&] { // It only joins, and says that it ties no weights.
    Alarm alarm(Seconds(60), {});
    Mailbox(channels[1], 1, 2, alarm).broadcast(Mailbox::Topic::Exchange, "{}");
  });
  const Membership first{0, 2, [&] { return channels[0]; },
                         [](Mailbox &, Alarm &) { return std::make_unique<InstantTransport>(); }};
  Mesh::Impl mesh(c10::kCPU, first, {}, {});

  const std::map<int, Stage> stages = {{0, {[](const Tensors &inputs) { return inputs; }}}};
  const Loss noLoss;
  const PipelineOptions options;
  Replication replication(mesh, stages, options);
  Executor executor(mesh, stages, noLoss, options, replication);
  const std::vector<Batch> batch(microbatches, {{at::zeros({4})}});
  const StepPlan plan{program, batch,  std::vector<MicrobatchFacts>(microbatches), {}, 1,
                      false,   nullptr};

  const size_t instructions = program->ranks[0].instructions.size();
  std::vector<double> samples;
  while (samples.size() < std::max<size_t>(7, 200'000 / instructions)) {
    const Instant start = std::chrono::steady_clock::now();
    mesh.guard([&] { executor.run(plan); });
    samples.push_back(1e6 * since(start).count() / static_cast<double>(instructions));
  }
  return {instructions, median(samples)};
}

} // namespace

void overhead() {
  TextTable table("rr");
  table.addRow({"instructions", "microseconds each"});
  for (const int microbatches : {16, 256, 4096, 65536}) {
    const auto [instructions, microseconds] = microsecondsEach(microbatches);
    table.addRow({std::to_string(instructions), text("{0:F2}", microseconds)});
  }
  table.print(llvm::outs() << "The executor's own cost (target: under 5 microseconds)\n");
}

} // namespace schedc::bench
