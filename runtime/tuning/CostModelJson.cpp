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

/// `place` names the key, since Python's users never see the text that a line and column are of.
double readAmount(JsonReader &json, StringRef place, double least = 0,
                  double most = limits::scale) {
  const Location where = json.here();
  const double amount = json.readNumber();
  if (amount < least || amount > most)
    JsonReader::fail(where, text("in {0}, expected a number from {1} to {2}, found {3}", place,
                                 number(least), number(most), number(amount)));
  return amount;
}

/// `readElement` gets 0, 1 and 2.
void readThree(JsonReader &json, StringRef place, const char *meaning,
               llvm::function_ref<void(int)> readElement) {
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
    JsonReader::fail(where, text("in {0}, expected three numbers: {1}", place, meaning));
}

void readMemoryCurve(JsonReader &json, StringRef place, MemoryCurve &curve) {
  constexpr double largestSize = 1e15;
  json.readArray([&] {
    Sample sample;
    readThree(json, place, "the rows, the length and the bytes", [&](int index) {
      if (index == 2)
        sample.value = readAmount(json, place);
      else
        (index == 0 ? sample.size.rows : sample.size.length) =
            static_cast<int64_t>(readAmount(json, place, 1, largestSize));
    });
    curve.add(sample);
  });
}

StageModel readStageModel(JsonReader &json, size_t number) {
  std::vector<StringRef> known = {"static", "splits_backward"};
  llvm::append_range(known, timeKeys);
  llvm::append_range(known, llvm::make_first_range(memoryKeys));
  const Location where = json.here();
  StageModel stage;
  json.readObject(known, [&](StringRef key) {
    const std::string place = text("'{0}' of stage {1}", key, number);
    if (key == "static")
      stage.staticMemory = readAmount(json, place);
    if (key == "splits_backward")
      stage.splitsBackward = json.readBoolean();
    for (auto &&[name, curve] : llvm::zip_equal(timeKeys, stage.seconds))
      if (std::array<double, 3> &factors = curve.factors; key == name)
        readThree(json, place,
                  "the seconds for a microbatch, for a token, and for a token x length",
                  [&](int index) { factors[index] = readAmount(json, place); });
    for (const auto &[name, curve] : memoryKeys)
      if (key == name)
        readMemoryCurve(json, place, stage.*curve);
  });
  if (!stage.activation.isKnown())
    JsonReader::fail(where,
                     text("stage {0} has no 'activation', so its memory cannot be proved", number));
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
        model.latency = readAmount(json, "'latency'");
      else if (key == "host_bandwidth")
        model.hostBandwidth = readAmount(json, "'host_bandwidth'", 1);
      else
        json.readArray([&] { model.stages.push_back(readStageModel(json, model.stages.size())); });
    });
    json.expectEnd();
    if (std::ssize(model.stages) != stages)
      abandon({Code::Usage, text("the cost model is for {0}, but the schedule has {1}",
                                 counted(std::ssize(model.stages), "stage"), stages)});
    return model;
  });
}

} // namespace schedc
