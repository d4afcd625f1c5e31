// The text of a cost model. docs/runtime.md describes it.

#include "compiler/Limits.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/JsonReader.h"
#include "compiler/formats/Version.h"
#include "runtime/tuning/CostModel.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc {
namespace {

using llvm::StringRef;

constexpr FormatVersion costModelVersion = {"cost model", 1};

/// In the order of `Pass`.
constexpr std::array<StringRef, timedPasses> timeKeys = {"forward", "backward", "backward_input",
                                                         "backward_weight", "recompute"};
constexpr std::array<std::pair<StringRef, MemoryCurve StageModel::*>, 4> memoryKeys = {{
    {"activation", &StageModel::activation},
    {"retained", &StageModel::retained},
    {"checkpoint", &StageModel::checkpoint},
    {"message", &StageModel::message},
}};

llvm::json::Value jsonOf(const StageModel &stage) {
  llvm::json::Object json{{"static", stage.staticMemory},
                          {"splits_backward", stage.splitsBackward}};
  for (const auto &[key, curve] : llvm::zip_equal(timeKeys, stage.seconds))
    json[key] = llvm::json::Array(curve.factors);
  for (const auto &[key, curve] : memoryKeys) {
    llvm::json::Array samples;
    for (const auto &[size, bytes] : (stage.*curve).samples())
      samples.push_back(llvm::json::Array{size.rows, size.length, bytes});
    json[key] = std::move(samples);
  }
  return json;
}

double readAmount(JsonReader &json, double least = 0, double most = limits::scale) {
  const Location where = json.here();
  const double amount = json.readNumber();
  if (amount < least || amount > most)
    JsonReader::fail(where, text("expected a number from {0} to {1}, found {2}", number(least),
                                 number(most), number(amount)));
  return amount;
}

/// `readElement` gets 0, 1 and 2.
void readThree(JsonReader &json, const char *meaning, llvm::function_ref<void(int)> readElement) {
  const Location where = json.here();
  int count = 0;
  json.readArray([&] {
    if (count < 3)
      readElement(count);
    else
      json.readNumber();
    ++count;
  });
  if (count != 3)
    JsonReader::fail(where, text("expected three numbers: {0}", meaning));
}

void readMemoryCurve(JsonReader &json, MemoryCurve &curve) {
  constexpr double largestSize = 1e15;
  json.readArray([&] {
    Sample sample;
    readThree(json, "the rows, the length and the bytes", [&](int place) {
      if (place == 2)
        sample.value = readAmount(json);
      else
        (place == 0 ? sample.size.rows : sample.size.length) =
            static_cast<int64_t>(readAmount(json, 1, largestSize));
    });
    curve.add(sample);
  });
}

StageModel readStageModel(JsonReader &json) {
  std::vector<StringRef> known = {"static", "splits_backward"};
  llvm::append_range(known, timeKeys);
  llvm::append_range(known, llvm::make_first_range(memoryKeys));
  const Location where = json.here();
  StageModel stage;
  json.readObject(known, [&](StringRef key) {
    if (key == "static")
      stage.staticMemory = readAmount(json);
    if (key == "splits_backward")
      stage.splitsBackward = json.readBoolean();
    for (auto &&[name, curve] : llvm::zip_equal(timeKeys, stage.seconds))
      if (std::array<double, 3> &factors = curve.factors; key == name)
        readThree(json, "the seconds for a microbatch, for a token, and for a token x length",
                  [&](int place) { factors[place] = readAmount(json); });
    for (const auto &[name, curve] : memoryKeys)
      if (key == name)
        readMemoryCurve(json, stage.*curve);
  });
  if (!stage.activation.isKnown())
    JsonReader::fail(where, "this stage has no 'activation', so its memory cannot be proved");
  return stage;
}

} // namespace

std::string textOf(const CostModel &model) {
  llvm::json::Object json{
      {"version", costModelVersion.current},
      {"latency", model.latency},
      {"stages", llvm::json::Array(llvm::map_range(model.stages, jsonOf))},
  };
  if (model.hostBandwidth != Costs::unlimited)
    json["host_bandwidth"] = model.hostBandwidth;
  return text("{0}\n", llvm::json::Value(std::move(json)));
}

llvm::Expected<CostModel> readCostModel(const std::string &source, int stages) {
  return attempt([&] {
    const SourcePtr file = orAbandon(decodeText("cost model", source));
    costModelVersion.requireMemberOf(file);
    JsonReader json(file);
    CostModel model;
    json.readObject({"version", "latency", "host_bandwidth", "stages"}, [&](StringRef key) {
      if (key == "version")
        json.readNumber();
      else if (key == "latency")
        model.latency = readAmount(json);
      else if (key == "host_bandwidth")
        model.hostBandwidth = readAmount(json, 1);
      else
        json.readArray([&] { model.stages.push_back(readStageModel(json)); });
    });
    json.expectEnd();
    if (std::ssize(model.stages) != stages)
      abandon({Code::Usage, text("the cost model is for {0}, but the schedule has {1}",
                                 counted(std::ssize(model.stages), "stage"), stages)});
    return model;
  });
}

} // namespace schedc
