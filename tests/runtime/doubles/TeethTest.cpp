// The doubles catch the faults that they are there for.

#include "compiler/lowering/Lower.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/execute/Executor.h"
#include "runtime/mesh/Threads.h"
#include "tests/runtime/doubles/FakeDevice.h"
#include "tests/runtime/doubles/Launchers.h"

#include <ATen/ops/ones.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

namespace schedc::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

struct Damage {
  std::vector<std::string> violations;
  double gradientError = 0;
};

/// Runs one sound step, and one of the program after `tamper`. The runtime takes no unproved
/// program, so this goes to the executor behind its back.
Damage runTampered(const CompiledSchedule &schedule, const std::function<void(Program &)> &tamper) {
  const ProvedProgram sound = orThrow(lower(schedule.impl().source, schedule.impl().costs));
  ProvedProgram tampered = sound;
  tamper(const_cast<Program &>(*tampered));

  std::array<double, 2> errors{};
  const std::vector<std::string> violations = runOnDoubles(2, {}, {}, [&](const Mesh &mesh) {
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
  return {violations, std::max(errors[0], errors[1])};
}

TEST(Teeth, AnUntouchedProgramPasses) {
  const Damage damage = runTampered(compile("1f1b", 2, 4), [](Program &) {});
  EXPECT_THAT(damage.violations, testing::IsEmpty());
  EXPECT_LE(damage.gradientError, tolerance);
}

// A receive's own wait is left alone: the runtime repeats it when it allocates the message.
TEST(Teeth, RemovingAnyOtherWaitIsCaught) {
  const CompiledSchedule schedule = compile("1f1b", 2, 4);
  const ProvedProgram program = orThrow(lower(schedule.impl().source, schedule.impl().costs));
  int removed = 0;
  for (int rank = 0; rank < 2; ++rank) {
    for (size_t at = 0; at < program->ranks[rank].instructions.size(); ++at) {
      const Instruction &instruction = program->ranks[rank].instructions[at];
      if (instruction.waits == none || instruction.op == Op::Receive)
        continue;
      ++removed;
      const auto remove = [&](Program &each) { each.ranks[rank].instructions[at].waits = none; };
      EXPECT_THAT(runTampered(schedule, remove).violations, Contains(HasSubstr("with no event")))
          << instruction.name();
    }
  }
  EXPECT_GE(removed, 14);
}

TEST(Teeth, SwappingTwoReceivesIsCaught) {
  const CompiledSchedule schedule =
      compileCsv("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
                 "1RECV_F0,1RECV_F1,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1");
  const Damage damage = runTampered(schedule, [](Program &program) {
    std::vector<Instruction> &list = program.ranks[1].instructions;
    list.insert(list.begin(), list[2]);
    list.erase(list.begin() + 3);
    ASSERT_EQ(list.front().name(), "1RECV_F1");
    list.front().waits = none;
  });
  EXPECT_GT(damage.gradientError, 1e-3);
}

/// Gives `body` each of two ranks' bare process groups.
std::vector<std::string>
runOnBareGroups(const fake::GroupOptions &options,
                const std::function<void(c10d::ProcessGroup &, Tensors &message)> &body) {
  const std::shared_ptr<fake::Fabric> fabric = fake::makeFabric(2, options);
  std::promise<void> atOnce;
  atOnce.set_value();
  const std::shared_future<void> abortsMayEnd = atOnce.get_future();
  const auto run = [&](int rank) {
    const fake::Gpu gpu(rank, /*hasOneQueue=*/false);
    Tensors message = {at::ones({4}, gpu.device)};
    body(
        *fake::makeProcessGroup(fabric, rank, c10::make_intrusive<c10d::HashStore>(), abortsMayEnd),
        message);
  };
  forEachPlace(2, run);
  return fake::takeViolations();
}

auto transfer(c10d::ProcessGroup &group, Tensors &message) {
  return group.getRank() == 0 ? group.send(message, 1, 0) : group.recv(message, 0, 0);
}

TEST(Teeth, ATransportThatDoesNotWaitForItsWorkIsCaught) {
  for (const bool waits : {true, false}) {
    const auto violations = runOnBareGroups({}, [&](c10d::ProcessGroup &group, Tensors &message) {
      const auto work = transfer(group, message);
      const int before = fake::hostWaits();
      if (waits)
        work->wait();
      EXPECT_EQ(fake::hostWaits(), before);
      message[0].add_(1);
    });
    EXPECT_EQ(violations.empty(), waits);
  }
}

TEST(Teeth, AFirstTransferBlocksTheHostUntilThePeerComes) {
  std::atomic<bool> hasPeerCome = false;
  runOnBareGroups({}, [&](c10d::ProcessGroup &group, Tensors &message) {
    if (group.getRank() == 1) {
      std::this_thread::sleep_for(5 * glance);
      hasPeerCome = true;
    }
    transfer(group, message)->wait();
    EXPECT_TRUE(hasPeerCome);
  });
}

TEST(Teeth, AnAbortThatComesAfterTheGroupsTimeoutIsCaught) {
  const auto sendInVain = [](c10d::ProcessGroup &group, Tensors &message) {
    if (group.getRank() == 1)
      return;
    transfer(group, message)->wait();
    std::this_thread::sleep_for(2 * glance);
    EXPECT_THROW(group.abort(), c10::Error);
  };
  EXPECT_THAT(runOnBareGroups({.isEager = true, .timeout = glance}, sendInVain),
              Contains(HasSubstr("the group's own watchdog")));
}

} // namespace
} // namespace schedc::test
