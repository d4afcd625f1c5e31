#include "tests/runtime/conformance/Conformance.h"

#include "runtime/CompiledScheduleImpl.h"
#include "tests/support/Files.h"

namespace schedc::test {
namespace {

std::vector<Stage> adjusted(std::vector<Stage> stages,
                            const std::function<void(std::vector<Stage> &)> &adjust) {
  if (adjust)
    adjust(stages);
  return stages;
}

} // namespace

Twins::Twins(const Mesh &mesh, const CompiledSchedule &schedule, const std::string &name,
             const PipelineOptions &options,
             const std::function<void(std::vector<Stage> &)> &adjust)
    : mesh(mesh), schedule(schedule),
      model(models::make(name, models::configFor(schedule, mesh.device()))),
      unsplit(models::make(name, models::configFor(schedule, mesh.device()))),
      expected(models::parametersOf(models::stagesOf(unsplit, schedule, mesh.rank()))),
      pipeline(schedule, mesh, adjusted(models::stagesOf(model, schedule, mesh.rank()), adjust),
               model.loss, options) {}

void Twins::step(const Batch &whole) {
  const Batch share = shareOf(whole);
  const StepResult result = pipeline.step(share);
  const at::Tensor loss = models::stepUnsplit(unsplit, whole);
  if (schedule.impl().source.shape().ranksWithLoss().size() > 1) {
    if (const at::Tensor sum = gatherResults(mesh, schedule, result).loss; sum.defined()) {
      EXPECT_LE(models::relativeError(sum, loss), tolerance);
    }
    return;
  }
  ASSERT_EQ(result.loss.defined(), mesh.rank() == schedule.rankOf(schedule.stages() - 1));
  if (result.loss.defined()) {
    EXPECT_LE(models::relativeError(result.loss, models::lossUnsplit(unsplit, share)), tolerance);
  }
}

void Twins::expectEqualGradients() const {
  EXPECT_LE(models::gradientError(pipeline.parameters(), expected), tolerance)
      << "on rank " << mesh.rank();
}

void Twins::zeroGradients() const {
  for (const Tensors &parameters : {pipeline.parameters(), models::parametersOf(unsplit.layers)})
    for (const at::Tensor &parameter : parameters)
      parameter.mutable_grad().reset();
}

CompiledSchedule compile(const std::string &source, int ranks, int microbatches) {
  return CompiledSchedule(source, {.ranks = ranks, .microbatches = microbatches});
}

CompiledSchedule compileScript(const std::string &script, int ranks, int microbatches) {
  const ScratchFolder folder;
  return compile(folder.write("schedule.sched", "version 2 " + script), ranks, microbatches);
}

CompiledSchedule compileNear(const std::string &name, int ranks, int microbatches) {
  try {
    return compile(name, ranks, microbatches);
  } catch (const Error &) {
    return compile(name, ranks, microbatches + 1);
  }
}

CompiledSchedule compileCsv(const std::string &csv) {
  const ScratchFolder folder;
  return CompiledSchedule(folder.write("schedule.csv", csv));
}

std::string failureOf(const std::function<void()> &body) {
  try {
    body();
  } catch (const Error &error) {
    return error.what();
  }
  return "(it did not fail)";
}

std::string failureOf(const Mesh &mesh, const std::function<void()> &body) {
  return failureOf([&] {
    body();
    mesh.synchronize();
  });
}

} // namespace schedc::test
