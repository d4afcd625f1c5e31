// The real CUDA and NCCL back end, on the doubles; and proof that the doubles have teeth.

#include "compiler/lowering/Lower.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/cuda/CudaBackend.h"
#include "runtime/execute/Executor.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/conformance/Conformance.h"
#include "tests/runtime/doubles/FakeCuda.h"
#include "tests/runtime/doubles/FakeNccl.h"
#include "tests/support/Files.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace schedc::test {
namespace {

using testing::HasSubstr;

void runOnDoubles(int ranks, const MeshOptions &options, bool hasOneQueue, const RankBody &body) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  forEachPlace(ranks * options.replicas, [&](int place) {
    const fake::Gpu gpu(place, hasOneQueue);
    const Backend backend =
        cudaBackend({.device = c10::kCPU,
                     .ordinal = 0,
                     .computeStream = [&] { return gpu.computeStream(); },
                     .allocate = fake::allocate,
                     .callOn = [](cudaStream_t, const std::function<void()> &job) { job(); }});
    std::array<Membership, 2> in = membershipsOf(place, ranks, options.replicas, store);
    in[0].makeTransport = in[1].makeTransport = backend.makeTransport;
    body(Mesh(std::make_shared<Mesh::Impl>(backend, in[0], in[1], options)));
  });
}

template <bool HasOneQueue>
void launchDoubles(int ranks, const MeshOptions &options, const RankBody &body) {
  runOnDoubles(ranks, options, HasOneQueue, body);
  EXPECT_THAT(fake::takeViolations(), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Doubles, Conformance,
                         testing::Values(Launcher{"doubles", launchDoubles<false>}));
INSTANTIATE_TEST_SUITE_P(DoublesWithOneQueue, Conformance,
                         testing::Values(Launcher{"one-queue", launchDoubles<true>}));

struct Damage {
  std::vector<std::string> violations;
  double gradientError = 0;
};

/// Runs one sound step, which allocates the slots, and one of the program after `tamper`. The
/// runtime takes no unproved program, so this goes to the executor behind its back.
Damage runTampered(const CompiledSchedule &schedule, const std::function<void(Program &)> &tamper) {
  const ProvedProgram sound = orThrow(lower(schedule.impl().source, schedule.impl().costs));
  ProvedProgram tampered = sound;
  tamper(const_cast<Program &>(*tampered));

  std::array<double, 2> errors{};
  runOnDoubles(2, {}, /*hasOneQueue=*/false, [&](const Mesh &mesh) {
    Twins twins(mesh, schedule, "mlp");
    const std::map<int, Stage> stages = {
        {mesh.rank(), models::stagesOf(twins.model, schedule, mesh.rank())[0]}};
    const PipelineOptions options;
    const int count = schedule.microbatches();
    Replication replication(mesh.impl(), stages, options);
    Executor executor(mesh.impl(), stages, twins.model.loss, options, replication);
    for (const ProvedProgram *program : {&sound, &std::as_const(tampered)}) {
      const Batch batch = twins.model.batch({.rows = count, .seed = program == &sound});
      executor.run({*program, split(batch, count), std::vector<MicrobatchFacts>(count),
                    std::vector(count, 1.0 / count), 1, false, nullptr});
      models::stepUnsplit(twins.unsplit, batch);
    }
    errors[mesh.rank()] = models::gradientError(twins.pipeline.parameters(), twins.expected);
  });
  return {fake::takeViolations(), std::max(errors[0], errors[1])};
}

TEST(Teeth, AnUntouchedProgramPasses) {
  const Damage damage = runTampered(compile("1f1b", 2, 4), [](Program &) {});
  EXPECT_THAT(damage.violations, testing::IsEmpty());
  EXPECT_LE(damage.gradientError, tolerance);
}

TEST(Teeth, RemovingAnyOneWaitIsCaught) {
  const CompiledSchedule schedule = compile("1f1b", 2, 4);
  const ProvedProgram program = orThrow(lower(schedule.impl().source, schedule.impl().costs));
  int removed = 0;
  for (int rank = 0; rank < 2; ++rank) {
    for (size_t at = 0; at < program->ranks[rank].instructions.size(); ++at) {
      if (program->ranks[rank].instructions[at].waits == none)
        continue;
      ++removed;
      EXPECT_THAT(
          runTampered(schedule,
                      [&](Program &each) { each.ranks[rank].instructions[at].waits = none; })
              .violations,
          testing::Contains(HasSubstr("no event between them")))
          << program->ranks[rank].instructions[at].name();
    }
  }
  EXPECT_GE(removed, 16);
}

TEST(Teeth, SwappingTwoReceivesIsCaught) {
  const CompiledSchedule schedule =
      compileCsv("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
                 "1RECV_F0,1RECV_F1,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1");
  const Damage damage = runTampered(schedule, [](Program &program) {
    std::vector<Instruction> &list = program.ranks[1].instructions;
    std::swap(list[0], list[1]);
  });
  EXPECT_GT(damage.gradientError, 1e-3);
}

TEST(NcclBackend, AnAsynchronousErrorEndsEveryRank) {
  runOnDoubles(2, {}, /*hasOneQueue=*/false, [](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 4), "mlp");
    if (mesh.rank() == 1)
      fake::breakNetwork();
    EXPECT_THAT(failureOf([&] { twins.pipeline.step(twins.model.batch({.rows = 4})); }),
                HasSubstr("remote process exited"));
  });
  fake::takeViolations();
}

TEST(NcclBackend, TheHostSeesTheStreamEndEvenIfTheWatchdogSawItFirst) {
  launchDoubles<false>(1, {}, [](const Mesh &mesh) {
    Streams &streams = *mesh.impl().streams;
    cudaStream_t communication = fake::newestStream();
    const at::Tensor slot = streams.allocate(1);
    mesh.impl().communicate({}, [&] { fake::launch(communication, slot.data_ptr(), [] {}); });
    std::thread([&] {
      while (streams.finished() == 0)
        std::this_thread::yield();
    }).join();
    streams.drain();
    streams.copy(slot.data_ptr(), "", 1);
  });
}

TEST(NcclBackend, MeasuresWithEvents) {
  const ScratchFolder folder;
  launchDoubles<false>(2, {}, [&](const Mesh &mesh) {
    Twins twins(mesh, compile("1f1b", 2, 2), "mlp");
    twins.pipeline.step(twins.model.batch({.rows = 2}), {.measure = true});
    twins.pipeline.writeTrace(folder.path("trace.json"));
  });
  EXPECT_THAT(readAll(folder.path("trace.json")),
              testing::ContainsRegex(R"("dur":[1-9][0-9.]*,"name":"1B1")"));
}

} // namespace
} // namespace schedc::test
