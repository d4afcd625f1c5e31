#include "tools/bench/estimate/PublishedRuns.h"

#include "compiler/formats/Files.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"

#include <numeric>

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

/// A value as a flag takes it.
std::string wordOf(const llvm::json::Value &value) {
  if (const llvm::json::Array *list = value.getAsArray())
    return llvm::join(llvm::map_range(*list, wordOf), ",");
  return value.getAsString() ? value.getAsString()->str() : text("{0}", value);
}

/// Most keys are named as a flag is.
std::string flagFor(StringRef key) {
  static const llvm::StringMap<StringRef> renamed = {
      {"recompute_modules", "recompute"}, {"offload_modules", "offload"}, {"layout", "split"}};
  std::string name = "--" + (renamed.contains(key) ? renamed.at(key) : key).str();
  std::ranges::replace(name, '_', '-');
  return name;
}

PublishedRun readRun(Object fields, const Object &standIns) {
  const std::string name = printable(present(fields.getString("name"), "name"));
  EstimateRequest request;
  request.training.config = orAbandon(decodeText(name, wordOf(fields["model"])));
  fields.erase("model");
  if (fields.getString("recompute") == "modules")
    fields.erase("recompute");
  if (const llvm::json::Value *standIn = standIns.get(wordOf(fields["schedule"])))
    fields["schedule"] = *standIn;

  Warnings warnings;
  llvm::Expected<EstimateAnswer> answered = attempt([&] {
    for (const Flag &flag : flagsOf(request))
      for (const auto &[key, value] : fields)
        if (flagFor(key) == flag.name)
          flag.store(wordOf(value));
    return orAbandon(answer(request, warnings));
  });
  if (!answered)
    abandon(diagnosticOf(answered.takeError()).note("in " + name));

  const std::optional<double> peak = fields.getNumber("measured_peak_memory_gib");
  return {name,
          std::move(answered->training),
          std::move(answered->plan),
          present(fields.getNumber("measured_step_seconds"), "measured_step_seconds"),
          peak ? std::optional(*peak * gibibyte) : std::nullopt,
          fields.getNumber("peer_estimate_seconds")};
}

} // namespace

double Errors::mean() const {
  return std::reduce(sizes.begin(), sizes.end()) / static_cast<double>(sizes.size());
}

double Errors::median() const {
  std::vector<double> sorted = sizes;
  std::ranges::sort(sorted);
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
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
