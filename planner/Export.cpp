#include "planner/Export.h"

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/Targets.h"
#include "compiler/formats/WriteTorchCsv.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;
namespace fs = llvm::sys::fs;

/// TOML's strings have JSON's escapes, and need one for DEL too.
std::string tomlString(StringRef value) {
  const std::string json = text("{0}", llvm::json::Value(llvm::json::fixUTF8(value)));
  llvm::SmallVector<StringRef> pieces;
  StringRef(json).split(pieces, '\x7F');
  return llvm::join(pieces, "\\u007f");
}

std::string modulesByStage(const Split &split) {
  std::string list = "[\n";
  int layer = 0;
  for (int stage = 0; stage < split.stages(); ++stage) {
    std::vector<std::string> modules;
    if (stage == 0)
      modules.emplace_back("tok_embeddings");
    for (const int end = layer + split.halves[stage] / 2; layer < end; ++layer)
      modules.push_back(text("layers.{0}", layer));
    if (stage == split.stages() - 1)
      modules.insert(modules.end(), {"norm", "output"});
    list += "  [\"" + llvm::join(modules, "\", \"") + "\"],\n";
  }
  return list + "]";
}

/// torchtitan takes the order from the CSV, but the placement from the name of a PyTorch class.
StringRef classPlacedLike(const Plan &plan) {
  if (plan.chunks() == 1)
    return "1F1B";
  const Shape &shape = plan.source->shape();
  return shape == Shape::placed(Placement::Loop, shape.ranks, plan.chunks(), shape.microbatches)
             ? "Interleaved1F1B"
             : "ZBVZeroBubble";
}

std::string csvOf(const Plan &plan) {
  std::string csv;
  llvm::raw_string_ostream out(csv);
  orAbandon(writeTorchCsv(plan.source->schedule(), out));
  return csv;
}

std::string programOf(const Plan &plan) {
  std::string json;
  llvm::raw_string_ostream out(json);
  orAbandon(orAbandon(targetFor("program", "")).write(*plan.source, plan.estimate.costs, out));
  return json;
}

std::string costsFileOf(const Plan &plan) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(plan.estimate.costs, out);
  return json;
}

std::string pathIn(StringRef folder, StringRef name) {
  llvm::SmallString<128> path = folder;
  llvm::sys::path::append(path, name);
  return std::string(path);
}

} // namespace

std::string megatronLayout(const Split &split) {
  assert(!split.cutsLayers() && "Megatron-LM cannot cut a layer");
  const auto layersOf = [](int halves) {
    return halves > 4 ? text("t*{0}", halves / 2) : std::string(halves / 2, 't');
  };
  std::string layout = "E";
  for (const auto &[halves, stages] : runsOf(llvm::ArrayRef(split.halves).drop_back()))
    layout += stages == 1 ? layersOf(halves) + "|" : text("({0}|)*{1}", layersOf(halves), stages);
  return layout + layersOf(split.halves.back()) + "L";
}

std::string megatronArguments(const Training &training, const Plan &plan) {
  const Layout &layout = plan.layout;
  std::vector<std::string> lines = {text("--tensor-model-parallel-size {0}", layout.tensor),
                                    text("--context-parallel-size {0}", layout.context),
                                    text("--pipeline-model-parallel-size {0}", layout.pipeline),
                                    text("--micro-batch-size {0}", layout.microBatch),
                                    text("--global-batch-size {0}", training.globalBatch),
                                    text("--seq-length {0}", training.sequence)};
  const auto addIf = [&](bool condition, std::string line) {
    if (condition)
      lines.push_back(std::move(line));
  };
  addIf(layout.pipeline > 1,
        text("--pipeline-model-parallel-layout '{0}'", megatronLayout(plan.split)));
  addIf(training.model.experts > 0, text("--expert-model-parallel-size {0}", layout.expert));
  addIf(training.hasSequenceParallelism && layout.tensor > 1, "--sequence-parallel");
  addIf(layout.recompute == Recompute::Selective, "--recompute-granularity selective");
  addIf(layout.recompute == Recompute::Full,
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
  addIf(layout.sharding == Sharding::Zero1,
        "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather");
  return llvm::join(lines, "\n") + "\n";
}

std::string torchtitanOptions(const Training &training, const Plan &plan, StringRef schedulePath) {
  const Layout &layout = plan.layout;
  const bool isPipelined = layout.pipeline > 1;
  std::string options = text("# Estimated under FSDP: {0} s a step, {1:F1} GiB at the peak{2}.\n\n",
                             number(plan.seconds(), 4), plan.estimate.peakMemory() / gibibyte,
                             plan.fits ? "" : ", which does not fit");
  const auto set = [&](StringRef key, const auto &value) {
    options += text("{0} = {1}\n", key, value);
  };

  options += "[training]\n";
  set("seq_len", training.sequence);
  set("global_batch_size", training.globalBatch);
  // With no pipeline, microbatches are steps of gradient accumulation.
  set("local_batch_size", layout.microBatch * (isPipelined ? layout.microbatches(training) : 1));
  options += "\n[activation_checkpoint]\n";
  set("mode", tomlString(wordFor(layout.recompute)));
  if (layout.recompute == Recompute::Selective)
    set("selective_ac_option", tomlString("op"));
  options += "\n[parallelism]\n";
  set("data_parallel_shard_degree", layout.data(training));
  set("tensor_parallel_degree", layout.tensor);
  set("context_parallel_degree", layout.context);
  if (training.model.experts > 0) {
    set("expert_parallel_degree", layout.expert);
    set("expert_tensor_parallel_degree", layout.tensor);
  }
  set("pipeline_parallel_degree", layout.pipeline);
  if (isPipelined) {
    set("pipeline_parallel_microbatch_size", layout.microBatch);
    set("pipeline_parallel_schedule", tomlString(classPlacedLike(plan)));
    set("pipeline_parallel_schedule_csv", tomlString(schedulePath));
    set("module_fqns_per_model_part", modulesByStage(plan.split));
  }
  return options;
}

llvm::Expected<std::vector<std::string>> writePlan(const Training &training,
                                                   const Planning &planning, StringRef folder) {
  return attempt([&] {
    // All is worded before anything is written, so that a refusal leaves no part of a plan behind.
    const Plan &winner = planning.winner();
    const Plan &titan = planning.forTorchtitan;
    const StringRef titanScheduleName = "torchtitan-schedule.csv";
    const std::string titanSchedulePath =
        pathIn(folder, titan.source == winner.source ? "schedule.csv" : titanScheduleName);
    const std::string megatronPath = pathIn(folder, "megatron.args");
    std::vector<std::pair<std::string, std::string>> files = {
        {pathIn(folder, "schedule.csv"), csvOf(winner)},
        {pathIn(folder, "costs.json"), costsFileOf(winner)},
        {pathIn(folder, "torchtitan.toml"), torchtitanOptions(training, titan, titanSchedulePath)}};
    if (titan.source != winner.source)
      files.emplace_back(titanSchedulePath, csvOf(titan));
    if (planning.forMegatron)
      files.emplace_back(megatronPath, megatronArguments(training, *planning.forMegatron));
    files.emplace_back(pathIn(folder, programFileName), programOf(winner));

    std::error_code status = fs::create_directories(folder);
    if (!status && !planning.forMegatron)
      status = fs::remove(megatronPath);
    if (!status && titan.source == winner.source)
      status = fs::remove(pathIn(folder, titanScheduleName));
    if (status)
      abandon({Code::Usage, text("cannot write into {0}: {1}", quote(folder), status.message())});
    std::vector<std::string> paths;
    for (const auto &file : files) {
      const auto write = [&](llvm::raw_ostream &out) {
        out << file.second;
        return llvm::Error::success();
      };
      orAbandon(writeFile(file.first, write));
      paths.push_back(file.first);
    }
    return paths;
  });
}

} // namespace schedc::planner
