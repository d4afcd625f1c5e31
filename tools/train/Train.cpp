#include "tools/train/Train.h"

#include "compiler/Text.h"
#include "runtime/MemoryProbe.h"
#include "runtime/models/Reference.h"
#include "runtime/streams/Streams.h"
#include "schedc/Scatter.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/Parallel.h>
#include <torch/optim/adam.h>

namespace schedc {
namespace {

models::Config configOf(const TrainingJob &job, const CompiledSchedule &schedule,
                        const Mesh &mesh) {
  models::Config config = models::configFor(schedule, mesh.device());
  config.type = job.checksGradients ? at::kDouble : at::kFloat;
  config.width = static_cast<int>(job.width);
  config.text = job.corpus;
  return config;
}

class Trainer {
public:
  Trainer(const TrainingJob &job, const CompiledSchedule &schedule, const Mesh &mesh)
      : job(job), schedule(schedule), mesh(mesh), config(configOf(job, schedule, mesh)),
        model(models::make(job.model, config)),
        pipeline(schedule, mesh, models::stagesOf(model, schedule, mesh.rank()), model.loss,
                 {.shardParameters = job.shardsParameters,
                  .memoryInUse = job.profilePath.empty() ? nullptr : memoryProbe(mesh.device()),
                  .stepTuning = job.tunesSteps ? std::optional(StepTuning()) : std::nullopt}),
        optimizer(pipeline.parameters(), torch::optim::AdamOptions(job.learningRate)) {}

  void step(int number, llvm::raw_ostream &progress) {
    // Every rank draws the same data, and keeps its replica's rows.
    const int rows =
        static_cast<int>(job.rowsPerMicrobatch) * schedule.microbatches() * mesh.replicas();
    const Batch whole = model.batch({rows, number, static_cast<int>(job.length)});
    const Batch batch = split(whole, mesh.replicas())[mesh.replica()];
    const bool isWarm = number > 0 || job.steps == 1;
    const StepOptions options{.keepOutputs = false,
                              .measure =
                                  isWarm && !(job.profilePath.empty() && job.tracePath.empty())};

    optimizer.zero_grad();
    const double start = secondsSinceEpoch();
    const StepResult result =
        schedule.isInference() ? pipeline.evaluate(batch, options) : pipeline.step(batch, options);
    const double loss = result.loss.defined() ? result.loss.item<double>() : 0;
    const double end = secondsSinceEpoch();

    const at::Tensor all = gatherNumbers({loss, start, end});
    if (all.defined()) {
      outcome.losses.push_back(all.select(1, 0).sum().item<double>() / mesh.replicas());
      outcome.seconds.push_back(all.select(1, 2).max().item<double>() -
                                all[schedule.rankOf(0)][1].item<double>());
      progress << text("step {0,4}  loss {1:F4}  {2,8:F1} ms\n", number + 1, outcome.losses.back(),
                       1e3 * outcome.seconds.back());
      progress.flush();
    }
    if (job.checksGradients && number == 0)
      checkAgainstUnsplit(whole);
    optimizer.step();
  }

  std::optional<TrainingOutcome> finish() {
    if (!job.profilePath.empty())
      pipeline.writeProfile(job.profilePath);
    if (!job.tracePath.empty())
      pipeline.writeTrace(job.tracePath);
    return outcome.losses.empty() ? std::nullopt : std::optional(outcome);
  }

private:
  /// On the root, a row for each place in the mesh.
  at::Tensor gatherNumbers(const std::vector<double> &own) const {
    Tensors rows;
    for (const Tensors &ofRank : gatherTensors(mesh, {at::tensor(own)}))
      rows.push_back(ofRank.front().cpu());
    return rows.empty() ? at::Tensor() : at::stack(rows);
  }

  /// The whole gradient of each parameter, on replica 0. Slices are joined on the way.
  Tensors wholeGradients(const Tensors &like) const {
    Tensors gradients;
    for (const at::Tensor &parameter : pipeline.parameters())
      gradients.push_back(parameter.grad());
    if (!job.shardsParameters)
      return gradients;
    std::vector<Tensors> all;
    for (int root = 0; root < mesh.ranks(); ++root)
      if (std::vector<Tensors> gathered = gatherTensors(mesh, gradients, root); !gathered.empty())
        all = std::move(gathered);
    for (size_t index = 0; index < gradients.size() && !all.empty(); ++index) {
      if (!gradients[index].defined() || gradients[index].sizes() == like[index].sizes())
        continue;
      Tensors slices;
      for (int replica = 0; replica < mesh.replicas(); ++replica)
        slices.push_back(all[replica * mesh.ranks() + mesh.rank()][index]);
      gradients[index] = at::cat(slices).view(like[index].sizes());
    }
    return all.empty() ? Tensors() : gradients;
  }

  void checkAgainstUnsplit(const Batch &whole) {
    const models::Model unsplit = models::make(job.model, config);
    const at::Tensor loss = models::stepUnsplit(unsplit, whole);
    const Tensors expected = models::parametersOf(models::stagesOf(unsplit, schedule, mesh.rank()));
    double worst = 0;
    if (!schedule.isInference())
      for (const auto &[actual, parameter] : llvm::zip(wholeGradients(expected), expected))
        worst = std::max(worst, models::relativeError(actual, parameter.grad()));
    if (!outcome.losses.empty())
      worst =
          std::max(worst, models::relativeError(at::full_like(loss, outcome.losses.front()), loss));
    if (const at::Tensor all = gatherNumbers({worst}); all.defined())
      outcome.maxRelativeError = all.max().item<double>();
  }

  const TrainingJob &job;
  const CompiledSchedule &schedule;
  const Mesh &mesh;
  const models::Config config;
  const models::Model model;
  Pipeline pipeline;
  torch::optim::Adam optimizer;
  TrainingOutcome outcome;
};

} // namespace

std::optional<TrainingOutcome> train(const TrainingJob &job, const CompiledSchedule &schedule,
                                     const Mesh &mesh, llvm::raw_ostream &progress) {
  Trainer trainer(job, schedule, mesh);
  for (int step = 0; step < job.steps; ++step)
    trainer.step(step, progress);
  return trainer.finish();
}

void shareCores(int ranks) {
  if (!std::getenv("OMP_NUM_THREADS"))
    at::set_num_threads(std::max(1, at::get_num_threads() / ranks));
}

} // namespace schedc
