#include "tools/bench/estimate/PublishedRuns.h"

#include "compiler/formats/Files.h"
#include "dsl/Load.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc::bench {
namespace {

using namespace planner;
using llvm::StringRef;
using llvm::json::Object;

template <typename T> T present(std::optional<T> value, StringRef key) {
  if (!value)
    abandon({Code::Syntax, "a run has no valid " + quote(key)});
  return *value;
}

llvm::json::Value readJson(StringRef path) {
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(orAbandon(readTextFile(path))->text);
  if (!value)
    abandon({Code::Syntax, quote(path) + " is not JSON: " + llvm::toString(value.takeError())});
  return std::move(*value);
}

PublishedRun readRun(const Object &fields, const Object &standIns) {
  const auto word = [&](StringRef key) { return present(fields.getString(key), key); };
  const auto flag = [&](StringRef key) { return present(fields.getBoolean(key), key); };
  const auto count = [&](StringRef key) {
    const int64_t value = fields.getInteger(key).value_or(0);
    return present(value >= 1 && value <= mostCount ? std::optional<int>(value) : std::nullopt,
                   key);
  };
  const llvm::json::Value *model = fields.get("model");

  PublishedRun run;
  run.name = printable(word("name"));
  run.training = {
      orAbandon(readModel(orAbandon(decodeText(run.name, model ? text("{0}", *model) : "")))),
      orAbandon(loadGpu(word("gpu"))),
      count("gpus"),
      count("global_batch"),
      count("seq_len"),
      present(valueNamed<Precision>(word("precision")), "precision"),
      flag("sequence_parallel"),
      flag("flash_attention")};
  run.layout = {
      .tensor = count("tp"),
      .context = count("cp"),
      .pipeline = count("pp"),
      .microBatch = count("micro_batch"),
      .recompute = orAbandon(parseRecompute(word("recompute"))),
      .sharding = present(valueNamed<Sharding>(word("optimizer_sharding")), "optimizer_sharding")};
  if (std::optional<Diagnostic> mistake = checkLayout(run.training, run.layout))
    abandon(std::move(*mistake).note("in " + run.name));

  Warnings warnings;
  run.source = std::make_shared<const Source>(orAbandon(loadSource(
      standIns.getString(word("schedule")).value_or(word("schedule")),
      {run.layout.pipeline, run.layout.microbatches(run.training), count("chunks")}, warnings)));
  if (llvm::Error error = checkStageCount(run.training.model.depth(), run.source->shape().stages()))
    abandon(diagnosticOf(std::move(error)).note("in " + run.name));
  run.seconds = present(fields.getNumber("measured_step_seconds"), "measured_step_seconds");
  if (const std::optional<double> peak = fields.getNumber("measured_peak_memory_gib"))
    run.peakMemory = *peak * gibibyte;
  run.peerSeconds = fields.getNumber("peer_estimate_seconds");
  return run;
}

} // namespace

Estimate PublishedRun::estimate() const {
  return llvm::cantFail(
      planner::estimate(training, workloadOf(training, layout),
                        evenSplit(training.model.depth(), source->shape().stages()), *source));
}

llvm::Expected<std::vector<PublishedRun>> loadPublishedRuns(StringRef path,
                                                            std::vector<std::string> &skipped) {
  return attempt([&] {
    const llvm::json::Value standIns = readJson(SCHEDC_STAND_INS);
    const llvm::json::Value list = readJson(path);
    if (!list.getAsArray() ||
        !llvm::all_of(*list.getAsArray(), [](const auto &run) { return run.getAsObject(); }))
      abandon({Code::Syntax, quote(path) + " is not a list of runs"});
    std::vector<PublishedRun> runs;
    for (const llvm::json::Value &entry : *list.getAsArray()) {
      const Object &fields = *entry.getAsObject();
      if (llvm::is_contained(builtInGpus(), present(fields.getString("gpu"), "gpu")))
        runs.push_back(readRun(fields, *standIns.getAsObject()));
      else
        skipped.push_back(printable(present(fields.getString("name"), "name")));
    }
    return runs;
  });
}

} // namespace schedc::bench
