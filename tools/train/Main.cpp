// The `schedc-train` command: trains one of the test models with any schedule.

#include "compiler/formats/CostsJson.h"
#include "dsl/Load.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "runtime/MemoryProbe.h"
#include "runtime/models/Reference.h"
#include "tools/common/CommandLine.h"
#include "tools/train/Train.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

using models::tolerance;

constexpr const char *modelForGraphs = "two-encoders";

struct Flags {
  std::string source;
  dsl::Arguments shape;
  std::string costsPath;
  std::string textPath;
  std::string device = "cpu";
  std::string transport;
  int64_t replicas = 1;
  double timeout = 600;
  TrainingJob job;
};

void addCount(CLI::App &app, const std::string &name, int64_t &count, int64_t most,
              const std::string &help) {
  const auto store = [name, &count, most](int64_t value) {
    if (value < 1 || value > most)
      throw CLI::ValidationError(name, text("must be from 1 to {0}", most));
    count = value;
  };
  addIntegerFlag(app, name, store, text("{0} (default: {1})", help, count));
}

void addFlags(CLI::App &app, Flags &flags, Report &report) {
  TrainingJob &job = flags.job;
  app.footer(
      "Examples:\n  schedc-train zbv -p 2 -m 4 --check-gradients\n"
      "  torchrun --no-python --nproc-per-node 4 schedc-train 1f1b -p 4 -m 8 --transport gloo");
  app.add_option("SOURCE", flags.source,
                 "A library name, a .sched file, a PyTorch CSV or a program")
      ->required();
  addShapeFlags(app, flags.shape);
  app.add_option("--costs", flags.costsPath, "Costs that guide the order of the transfers")
      ->type_name("FILE");
  const auto names =
      llvm::map_range(models::registry(), [](const models::Kind &kind) { return kind.name; });
  app.add_option("--model", job.model,
                 text("One of {0} (default: {1}, or {2} if the stages are no chain)",
                      llvm::join(names, ", "), job.model, modelForGraphs))
      ->type_name("NAME");
  app.add_option("--text", flags.textPath,
                 "What the transformer learns (default: the library's schedules)")
      ->type_name("FILE");
  addCount(app, "--steps", job.steps, INT32_MAX, "Optimizer steps");
  addCount(app, "--rows", job.rowsPerMicrobatch, 4096, "Rows in a microbatch");
  addCount(app, "--width", job.width, 8192, "The model's width, an even number");
  addCount(app, "--length", job.length, 256, "The length of a sequence");
  addAmountFlag(app, "--learning-rate", job.learningRate, "Adam's learning rate (default: 0.003)");
  app.add_option("--device", flags.device, "Default: cpu")->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--transport", flags.transport,
                 "Default: nccl for cuda, gloo under torchrun, else threads")
      ->check(CLI::IsMember({"threads", "gloo", "nccl"}));
  addCount(app, "--data-parallel", flags.replicas, 65536, "Replicas of the pipeline");
  app.add_flag("--shard-parameters", job.shardsParameters,
               "Shard the parameters over the replicas");
  app.add_flag("--tune-steps", job.tunesSteps,
               "Learn the costs from the first steps, and tune each step's order for them");
  app.add_flag("--check-gradients", job.checksGradients,
               "Train in float64, and compare the first step with the unsplit model");
  app.add_option("--profile", job.profilePath, "Write the measured costs")->type_name("FILE");
  app.add_option("--trace", job.tracePath, "Write a Chrome trace of the last step")
      ->type_name("FILE");
  addAmountFlag(app, "--timeout", flags.timeout,
                "Seconds to wait for any one message (default: 600)")
      ->type_name("SECONDS");
  app.add_flag("--json", report.isJson, "Print one JSON object, on failure too");
}

void checkOutputs(const TrainingJob &job) {
  orThrow(checkWritable(job.profilePath));
  orThrow(checkWritable(job.tracePath));
}

/// Returns nothing in a process that is not the root.
std::optional<TrainingOutcome> launch(Flags &flags, const CompiledSchedule &schedule,
                                      llvm::raw_ostream &progress) {
  const bool isCuda = flags.device == "cuda";
  if (flags.transport.empty())
    flags.transport = isCuda ? "nccl" : std::getenv("WORLD_SIZE") ? "gloo" : "threads";
  if (isCuda != (flags.transport == "nccl"))
    throwUsage(
        "--transport {0} does not go with --device {1}: nccl is for cuda, and the others for cpu",
        flags.transport, flags.device);
  if (flags.job.width % 2 != 0)
    throwUsage("--width must be even");
  if (flags.job.rowsPerMicrobatch * schedule.microbatches() * flags.replicas > INT32_MAX)
    throwUsage("the batch has too many rows: lower --rows");
  std::optional<CpuMemoryCounter> counter;
  if (!flags.job.profilePath.empty())
    counter.emplace();

  const MeshOptions options{.replicas = static_cast<int>(flags.replicas),
                            .device = c10::Device(flags.device),
                            .timeout = std::chrono::duration<double>(flags.timeout)};
  if (flags.transport != "threads") {
    const Mesh mesh = Mesh::fromEnvironment(options);
    if (mesh.rank() == 0 && mesh.replica() == 0) // The others' machines may lack the folder.
      checkOutputs(flags.job);
    return train(flags.job, schedule, mesh, progress);
  }

  checkOutputs(flags.job);
  shareCores(static_cast<int>(std::min<int64_t>(schedule.ranks() * flags.replicas, INT32_MAX)));
  std::optional<TrainingOutcome> outcome;
  runOnThreads(schedule.ranks(), options, [&](const Mesh &mesh) {
    if (std::optional<TrainingOutcome> own = train(flags.job, schedule, mesh, progress))
      outcome = std::move(own);
  });
  return outcome;
}

llvm::Error reportOutcome(const TrainingOutcome &outcome, Report &report) {
  // The first step pays for connections and allocations.
  std::vector<double> warm(outcome.seconds.begin() + (outcome.seconds.size() > 1 ? 1 : 0),
                           outcome.seconds.end());
  std::ranges::sort(warm);
  const double median = warm[warm.size() / 2];
  const auto finite = [](double value) {
    return std::isfinite(value) ? llvm::json::Value(value) : nullptr;
  };
  report.fields["losses"] = llvm::json::Array(llvm::map_range(outcome.losses, finite));
  report.fields["step_seconds"] = median;
  report.words() << text("loss {0:F4} -> {1:F4}; median step {2:F1} ms\n", outcome.losses.front(),
                         outcome.losses.back(), 1e3 * median);
  const auto lost = llvm::find_if(outcome.losses, [](double loss) { return !std::isfinite(loss); });
  if (lost != outcome.losses.end())
    report.warnings.push_back(
        {Code::NotFinite, text("the loss is not finite at step {0}: try a lower --learning-rate",
                               lost - outcome.losses.begin() + 1)});
  if (!outcome.maxRelativeError)
    return llvm::Error::success();

  const double error = *outcome.maxRelativeError;
  report.fields["max_relative_error"] = finite(error);
  if (error > tolerance)
    return refuse(
        {Code::Mismatch, text("the gradients differ from the unsplit model's: relative error {0}",
                              number(error, 3))});
  report.words() << text(
      "loss and gradients equal the unsplit model's: largest relative error {0}\n",
      number(error, 3));
  return llvm::Error::success();
}

llvm::Error run(llvm::ArrayRef<const char *> words, Report &report) {
  CLI::App app("Trains a small model with a proved schedule.", "schedc-train");
  Flags flags;
  addFlags(app, flags, report);
  llvm::Expected<bool> hasWork = parseCommandLine(app, words, report);
  if (!hasWork || !*hasWork)
    return hasWork.takeError();
  llvm::Expected<Source> source = loadSource(flags.source, flags.shape, report.warnings);
  if (!source)
    return source.takeError();
  llvm::Expected<Costs> costs = loadCosts(flags.costsPath, source->shape());
  if (!costs)
    return costs.takeError();
  if (app.count("--model") == 0 && !source->shape().graph.empty())
    flags.job.model = modelForGraphs;
  const CompiledSchedule schedule(std::make_shared<CompiledSchedule::Impl>(
      CompiledSchedule::Impl{std::move(*source), std::move(*costs)}));

  try {
    if (!flags.textPath.empty() &&
        (flags.job.corpus = orThrow(readTextFile(flags.textPath))->text).empty())
      throwUsage("{0} is empty", quote(flags.textPath));
    const std::optional<TrainingOutcome> outcome = launch(flags, schedule, report.words());
    report.isSilent = !outcome;
    return outcome ? reportOutcome(*outcome, report) : llvm::Error::success();
  } catch (const Error &error) {
    const auto codes = {Code::Usage, Code::Mismatch, Code::Syntax, Code::Limit};
    const Code *code = std::ranges::find(codes, llvm::StringRef(error.code()),
                                         [](Code known) { return nameOf(known); });
    return refuse({code == codes.end() ? Code::Runtime : *code, error.what()});
  } catch (const std::exception &) {
    return refuse({Code::Runtime, describeCurrentException()});
  }
}

} // namespace
} // namespace schedc

int main(int argc, const char **argv) { return schedc::runProgram(argc, argv, schedc::run); }
