// What a rank really holds, against what was proved.

#include "compiler/formats/ProgramJson.h"
#include "compiler/lowering/Lower.h"
#include "dsl/Library.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "simulator/Simulate.h"
#include "tests/runtime/conformance/Conformance.h"
#include "tests/support/Files.h"

#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>

#include <malloc.h>

namespace schedc::test {
namespace {

/// Counts the live blocks of two telltale sizes, over all threads.
class Census final : public c10::Allocator {
public:
  static constexpr int64_t activationFloats = 5003;
  static constexpr int64_t messageFloats = 1001;
  /// A message is two tensors, which are packed into a slot with padding.
  static constexpr int64_t slotBytes = 4032;

  struct Tally {
    std::atomic<int> live = 0;
    std::atomic<int> most = 0;
  };
  Tally slots;
  /// By rank: a rank's activations have `rank` more floats.
  std::array<Tally, 4> activations;

  Census() { c10::SetCPUAllocator(this, /*priority=*/1); }
  ~Census() override { c10::SetCPUAllocator(c10::GetDefaultCPUAllocator(), /*priority=*/1); }

  c10::DataPtr allocate(size_t bytes) override {
    const int64_t rank = static_cast<int64_t>(bytes / 4) - activationFloats;
    Tally *tally = bytes == slotBytes      ? &slots
                   : rank >= 0 && rank < 4 ? &activations[rank]
                                           : nullptr;
    c10::DataPtr memory = c10::GetDefaultCPUAllocator()->allocate(bytes);
    if (!tally)
      return memory;
    const int now = ++tally->live;
    for (int most = tally->most; most < now;)
      tally->most.compare_exchange_weak(most, now);
    auto *block = new Block{std::move(memory), tally};
    return {block->memory.get(), block, release, c10::kCPU};
  }
  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

private:
  struct Block {
    c10::DataPtr memory;
    Tally *tally;
  };

  static void release(void *context) {
    const std::unique_ptr<Block> block(static_cast<Block *>(context));
    --block->tally->live;
  }
};

/// Each forward saves one block that both I and W need.
void runCounted(const CompiledSchedule &schedule, const PipelineOptions &options = {}) {
  runOnThreads(schedule.ranks(), {}, [&](const Mesh &mesh) {
    const at::Tensor weight = at::ones({1}).requires_grad_();
    const Stage stage{[&](const Tensors &in) {
                        const at::Tensor saved = at::ones({Census::activationFloats + mesh.rank()})
                                                     .narrow(0, 0, Census::messageFloats);
                        return Tensors{in[0].add(weight.mul(saved)), weight.mul(2)};
                      },
                      {weight}};
    const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
    Pipeline pipeline(schedule, mesh, std::vector(schedule.stagesOf(mesh.rank()).size(), stage),
                      sum, options);
    for (int step = 0; step < 2; ++step)
      pipeline.step({{at::ones({schedule.microbatches(), 1})}});
  });
}

TEST(LiveMemory, NeverPassesTheProvedBound) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    SCOPED_TRACE(entry.name.str());
    const CompiledSchedule schedule = compileNear(entry.name.str(), 4, 9);
    // The CPU is its own host. DeviceMemoryTest.cpp counts what is offloaded.
    if (schedule.isInference() || entry.name == "pipe-offload")
      continue;
    const Source &source = schedule.impl().source;
    const Costs &costs = schedule.impl().costs;
    const std::vector<double> proved = orThrow(memoryModelOf(source, costs)).peaks();
    const ProvedProgram program = orThrow(lowerForRuntime(source, costs, {}));
    const Census census;
    runCounted(schedule);

    int provedSlots = 0;
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(census.activations[rank].most, proved[rank]) << "on rank " << rank;
      provedSlots += program->ranks[rank].slots;
    }
    EXPECT_LE(census.slots.most, provedSlots);
    EXPECT_GT(census.slots.most, 0);
  }
}

TEST(LiveMemory, TensorsThatTravelWithNoCopyKeepToTheProvedSlots) {
  for (const dsl::LibraryEntry &entry : dsl::library()) {
    const CompiledSchedule schedule = compileNear(entry.name.str(), 4, 9);
    if (schedule.isInference())
      continue;
    const ProvedProgram program = orThrow(
        lowerForRuntime(schedule.impl().source, schedule.impl().costs, {.receivesSpin = false}));
    // The ranks' outputs have two sizes, and no stage saves one.
    const Census census;
    runOnThreads(4, {}, [&](const Mesh &mesh) {
      const at::Tensor weight = at::ones({1}).requires_grad_();
      const Stage stage{[&](const Tensors &in) {
        const int64_t floats = mesh.rank() < 2 ? Census::slotBytes / 4 : 1;
        return Tensors{in[0].sum().add(weight).expand({floats}).clone()};
      }};
      const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
      Pipeline(schedule, mesh, std::vector(schedule.stagesOf(mesh.rank()).size(), stage), sum)
          .step({{at::ones({schedule.microbatches(), 1})}});
    });
    int proved = 0;
    for (const RankProgram &rank : program->ranks)
      proved += rank.slots + 1; // And the tensor that its stage is working on.
    EXPECT_LE(census.slots.most, proved) << entry.name.str();
    EXPECT_EQ(census.slots.live, 0);
  }
}

TEST(LiveMemory, AProgramFileKeepsItsProvedSlotsWhenCollectivesAreAdded) {
  const CompiledSchedule original = compile("gpipe", 2, 9);
  const ProvedProgram written = orThrow(lower(original.impl().source, original.impl().costs));
  std::string json;
  llvm::raw_string_ostream out(json);
  writeProgram(*written, out);
  // For so slow a link, a fresh choice would give every microbatch a slot.
  const int most = std::max(written->ranks[0].slots, written->ranks[1].slots);
  const ScratchFolder folder;
  const CompiledSchedule schedule(
      folder.write("program.json", json),
      {.costs = folder.write("costs.json", R"({"activation": 0, "message": 1, "bandwidth": 0.01})"),
       .memoryLimit = most});

  const Census census;
  runCounted(schedule, {.hooks = {.reduce = [](int) {}}});
  EXPECT_LE(census.slots.most, written->ranks[0].slots + written->ranks[1].slots);
  EXPECT_GT(census.slots.most, 0);
}

TEST(LiveMemory, Under1f1bIsTheSameFor8And64Microbatches) {
  const auto peaks = [](int microbatches) {
    const Census census;
    runCounted(compile("1f1b", 4, microbatches));
    return std::pair(census.activations[0].most.load(), census.slots.most.load());
  };
  EXPECT_EQ(peaks(8), peaks(64));
}

TEST(PeriodicSoak, MemoryStaysFlatFor1000Steps) {
  std::vector<size_t> inUse;
  runOnThreads(2, {.replicas = 2}, [&](const Mesh &mesh) {
    Twins twins(mesh, compile("zbv", 2, 4), "tied", {.shardParameters = true});
    for (int step = 1; step <= 1000; ++step) {
      twins.zeroGradients();
      twins.pipeline.step(twins.model.batch({.rows = 4, .seed = step, .length = 3 + step % 5}));
      twins.pipeline.clipGradientNorm(1);
      if (step % 100 == 0 && mesh.rank() == 0 && mesh.replica() == 0)
        inUse.push_back(mallinfo2().uordblks);
    }
  });
  // Ranks are never quite at rest together, but a leak of 300 bytes a step on each would show.
  const auto middle = inUse.begin() + 5;
  EXPECT_LT(*std::min_element(middle + 2, inUse.end()),
            *std::min_element(inUse.begin(), middle) + 800'000);
}

} // namespace
} // namespace schedc::test
