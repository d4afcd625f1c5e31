// The key "model" of a costs file. Each `forEachMember` serves both reading and writing, and stops
// compiling when its struct gains a field that it does not list.

#include "compiler/Limits.h"
#include "compiler/formats/CostsJson.h"
#include "compiler/formats/JsonReader.h"
#include "planner/recut/SplitModel.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <numeric>

namespace schedc::planner {
namespace {

using llvm::StringRef;
using llvm::json::Value;

/// Enough for both halves of each layer of the deepest model that can be read.
constexpr size_t mostEntries = 4'096;

constexpr auto loadKeys = std::to_array<std::pair<const char *, double Load::*>>({
    {"forward", &Load::forward},
    {"input", &Load::input},
    {"weight", &Load::weight},
    {"backward", &Load::backward},
    {"recomputation", &Load::recomputation},
    {"communication", &Load::communication},
    {"host", &Load::host},
    {"overlappable", &Load::overlappable},
    {"forward_flops", &Load::forwardFlops},
    {"backward_flops", &Load::backwardFlops},
    {"launches", &Load::launches},
    {"reduce", &Load::reduce},
    {"update", &Load::update},
    {"gather", &Load::gather},
    {"unsharded", &Load::unsharded},
    {"unshard", &Load::unshard},
    {"state", &Load::state},
    {"activation", &Load::activation},
    {"retained", &Load::retained},
    {"offloaded", &Load::offloaded},
    {"workspace", &Load::workspace},
});
static_assert(sizeof(Load) == loadKeys.size() * sizeof(double), "each field of Load needs a key");

void forEachMember(Load &load, auto visit) {
  for (const auto &[key, field] : loadKeys)
    visit(key, load.*field);
}

void forEachMember(Block &block, auto visit) {
  auto &[usual, recomputed] = block;
  visit("usual", usual);
  visit("recomputed", recomputed);
}

void forEachMember(SplitModel &model, auto visit) {
  auto &[workload, split, rankOfStage, memoryLimit] = model;
  auto &[halves, predictionStage] = split;
  visit("halves_of_stage", halves);
  visit("prediction_stage", predictionStage);
  visit("rank_of_stage", rankOfStage);
  visit("memory_limit", memoryLimit);

  // The last three are keys of the costs file itself, where users may change them.
  auto &[blocks, blockOfHalf, recomputedLayers, embedding, prediction, head, headTable, handover,
         isTied, checkpoint, overlapsReplicas, runsOneAhead, message, bandwidth, latency,
         hostBandwidth] = workload;
  visit("blocks", blocks);
  visit("block_of_half", blockOfHalf);
  visit("recomputed_layers", recomputedLayers);
  visit("embedding", embedding);
  visit("prediction", prediction);
  visit("head", head);
  visit("head_table", headTable);
  visit("handover", handover);
  visit("is_tied", isTied);
  visit("checkpoint", checkpoint);
  visit("overlaps_replicas", overlapsReplicas);
  visit("runs_one_ahead", runsOneAhead);
  visit("message", message);
}

/// What reading assumes anyway is left out: a load's zeros, and what is null here.
template <typename T> Value jsonOf(T &value) {
  if constexpr (std::is_same_v<T, double>) {
    return value == Costs::unlimited ? Value(nullptr) : Value(value);
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::optional<int>>) {
    return value;
  } else if constexpr (std::ranges::range<T>) {
    llvm::json::Array list;
    for (auto &entry : value)
      list.push_back(jsonOf(entry));
    return list;
  } else {
    llvm::json::Object members;
    forEachMember(value, [&](StringRef key, auto &member) {
      if (Value json = jsonOf(member); json != Value(0.0))
        members[key] = std::move(json);
    });
    return members;
  }
}

double readAmount(JsonReader &json) {
  const Location where = json.here();
  const double amount = json.readNumber();
  if (amount < 0 || amount > limits::cost)
    JsonReader::fail(where, text("expected a number from 0 to {0}, found {1}", number(limits::cost),
                                 number(amount)));
  return amount;
}

template <typename T> void read(JsonReader &json, T &value) {
  if constexpr (std::is_same_v<T, double>) {
    value = readAmount(json);
  } else if constexpr (std::is_same_v<T, bool>) {
    value = json.readBoolean();
  } else if constexpr (std::is_integral_v<T>) {
    value = json.readInteger(0, std::numeric_limits<T>::max());
  } else if constexpr (std::is_same_v<T, std::optional<int>>) {
    read(json, value.emplace());
  } else if constexpr (std::ranges::range<T>) {
    json.readArray([&] {
      if (value.size() == mostEntries)
        abandon(pastLimit(mostEntries, "entries in a list of 'model'", json.here()));
      read(json, value.emplace_back());
    });
  } else {
    std::vector<StringRef> keys;
    forEachMember(value, [&](StringRef key, auto &) { keys.push_back(key); });
    json.readObject(keys, [&](StringRef found) {
      forEachMember(value, [&](StringRef key, auto &member) {
        if (key == found)
          read(json, member);
      });
    });
  }
}

/// Which rule the lists of `model` break, if any.
const char *faultOf(const SplitModel &model) {
  const std::vector<uint16_t> &blockOfHalf = model.workload.blockOfHalf;
  const std::vector<int> &halves = model.split.halves;
  const int stages = model.split.stages();
  if (blockOfHalf.empty() || blockOfHalf.size() % 2 != 0)
    return "'block_of_half' must have two entries for each layer";
  if (std::ranges::max(blockOfHalf) >= model.workload.blocks.size())
    return "'block_of_half' names a block that 'blocks' lacks";
  if (std::accumulate(halves.begin(), halves.end(), int64_t{0}) != std::ssize(blockOfHalf))
    return "'halves_of_stage' must add up to the length of 'block_of_half'";
  if (std::ssize(model.rankOfStage) != stages || std::ranges::max(model.rankOfStage) >= stages)
    return "'rank_of_stage' must give each stage a rank, and there are no more ranks than stages";
  if (model.split.predictionStage.value_or(0) >= stages)
    return "'prediction_stage' is past the last stage";
  return nullptr;
}

} // namespace

void writeCosts(const SplitModel &model, llvm::raw_ostream &out) {
  std::string costs;
  llvm::raw_string_ostream costsOut(costs);
  Costs plain = model.costs();
  plain.timeUnit = plain.memoryUnit = {}; // "model" implies them, and earlier releases can read it.
  schedc::writeCosts(plain, costsOut);
  out << StringRef(costs).rtrim("}\n") << ",\n  \"model\": {";
  llvm::ListSeparator comma(",");
  SplitModel copy = model;
  forEachMember(copy, [&](StringRef key, auto &member) {
    if (const Value json = jsonOf(member); !json.getAsNull())
      out << comma << "\n    \"" << key << "\": " << json;
  });
  out << "\n  }\n}\n";
}

llvm::Expected<std::optional<SplitModel>> readSplitModel(const SourcePtr &file,
                                                         const Costs &costs) {
  llvm::Expected<std::optional<SplitModel>> result = attempt([&]() -> std::optional<SplitModel> {
    JsonReader json(file);
    if (!json.seekMember("model"))
      return std::nullopt;
    const Location where = json.here();
    SplitModel model;
    read(json, model);
    if (const char *fault = faultOf(model))
      JsonReader::fail(where, fault);
    model.workload.bandwidth = costs.bandwidth;
    model.workload.latency = costs.latency;
    model.workload.hostBandwidth = costs.hostBandwidth;
    return model;
  });
  if (!result)
    return refuse(diagnosticOf(result.takeError())
                      .note("write the costs again with `plan` or `estimate`, or remove 'model'"));
  return result;
}

} // namespace schedc::planner
