#include "compiler/formats/CostsJson.h"

#include "compiler/Limits.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/JsonReader.h"
#include "compiler/formats/Version.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <charconv>
#include <map>

namespace schedc {
namespace {

using llvm::StringRef;

constexpr FormatVersion formatVersion = {"costs file", 2};

template <typename Owner, typename Field = double> struct Key {
  llvm::StringLiteral name;
  Field Owner::*field;
  /// A key of version 2 is written only if it is used, so that earlier releases read the rest.
  int version = 1;
};

constexpr std::array<Key<StageCosts>, 12> stageKeys = {{
    {"forward", &StageCosts::forward},
    {"backward_input", &StageCosts::backwardInput},
    {"backward_weight", &StageCosts::backwardWeight},
    {"backward", &StageCosts::backward},
    {"message", &StageCosts::message},
    {"activation", &StageCosts::activation},
    {"retained", &StageCosts::retained},
    {"static", &StageCosts::staticMemory},
    {"checkpoint", &StageCosts::checkpoint, 2},
    {"gathered", &StageCosts::gathered, 2},
    {"gather", &StageCosts::gather, 2},
    {"reduce", &StageCosts::reduce, 2},
}};
/// Per stage too, but it has no value of its own unless it is given.
constexpr llvm::StringLiteral recomputeKey = "recompute";

constexpr std::array<Key<Costs>, 4> globalKeys = {{
    {"overlap", &Costs::overlap},
    {"latency", &Costs::latency},
    {"bandwidth", &Costs::bandwidth},
    {"host_bandwidth", &Costs::hostBandwidth, 2},
}};

constexpr std::array<Key<Costs, Scale>, 2> scaleKeys = {{
    {"time_scale", &Costs::timeScale, 2},
    {"memory_scale", &Costs::memoryScale, 2},
}};

/// Each is true or false.
struct UnitKey {
  llvm::StringLiteral name;
  Unit Costs::*field;
  Unit unit;
};

constexpr std::array<UnitKey, 2> unitKeys = {{
    {"in_seconds", &Costs::timeUnit, units::seconds},
    {"in_bytes", &Costs::memoryUnit, units::bytes},
}};

template <typename Keys> bool isAmong(StringRef name, const Keys &keys) {
  return llvm::any_of(keys, [&](const auto &key) { return key.name == name; });
}

/// A number, a list of numbers or, for a scale, a list of such lists.
struct Given {
  Location where;
  bool isList = false;
  std::vector<double> values = {};
  std::vector<Given> rows = {};
  /// For the key of a unit, which has no numbers.
  bool isTrue = false;
};

using GivenKeys = std::map<StringRef, Given>;

double readCost(JsonReader &json, StringRef key) {
  const Location where = json.here();
  const double value = json.readNumber();
  if (value < 0)
    JsonReader::fail(where, text("'{0}' cannot be negative, but it is {1}", key, number(value)));
  if (const double most = isAmong(key, scaleKeys) ? limits::scale : limits::cost; value > most)
    abandon({Code::Limit, text("'{0}' is past the limit of {1}", key, number(most)), where});
  if (key.ends_with("bandwidth") && value < 1 / limits::cost)
    JsonReader::fail(where, text("'{0}' must be above zero; leave it out for unlimited", key));
  return value + 0.0; // Turns -0 into 0.
}

Given readGiven(JsonReader &json, StringRef key, bool mayHaveRows) {
  Given given{json.here(), json.isAtArray()};
  if (!given.isList) {
    given.values.push_back(readCost(json, key));
    return given;
  }
  if (isAmong(key, globalKeys))
    JsonReader::fail(given.where, text("'{0}' takes one number, not a list", key));
  const bool isScale = isAmong(key, scaleKeys);
  json.readArray([&] {
    if (given.rows.size() == limits::stages || (!isScale && given.values.size() == limits::stages))
      abandon(pastLimit(limits::stages, "stages", given.where));
    if (mayHaveRows && json.isAtArray())
      given.rows.push_back(readGiven(json, key, /*mayHaveRows=*/false));
    else
      given.values.push_back(readCost(json, key));
  });
  if (!given.rows.empty() && !given.values.empty())
    JsonReader::fail(given.where, text("'{0}' mixes numbers and lists: give a factor for each "
                                       "microbatch, or such a list for each stage",
                                       key));
  return given;
}

Given skipObject(JsonReader &json) {
  Given given{json.here()};
  json.skipObject();
  return given;
}

GivenKeys readKeys(const SourcePtr &file) {
  formatVersion.checkMemberOf(file);
  std::vector<StringRef> known = {"version", "model"};
  const auto addNames = [&](const auto &keys) {
    for (const auto &key : keys)
      known.push_back(key.name);
  };
  addNames(stageKeys);
  known.push_back(recomputeKey);
  addNames(globalKeys);
  addNames(scaleKeys);
  addNames(unitKeys);

  GivenKeys keys;
  JsonReader json(file);
  json.readObject(known, [&](StringRef key) {
    if (key == "version")
      json.readNumber();
    else if (key == "model") // Only the planner knows what is in it.
      keys[key] = skipObject(json);
    else if (isAmong(key, unitKeys))
      keys[key] = {.where = json.here(), .isTrue = json.readBoolean()};
    else if (!key.ends_with("bandwidth") || !json.skipNull())
      keys[key] = readGiven(json, key, isAmong(key, scaleKeys));
  });
  json.expectEnd();
  return keys;
}

template <typename Field>
void resolveStageKey(const GivenKeys &keys, StringRef name, Field StageCosts::*field,
                     std::vector<StageCosts> &stages) {
  const auto found = keys.find(name);
  if (found == keys.end())
    return;
  const Given &given = found->second;
  if (given.isList && given.values.size() != stages.size())
    JsonReader::fail(
        given.where,
        text("'{0}' lists {1}, but there are {2}: give one for each, or a single number", name,
             counted(std::ssize(given.values), "number"), counted(std::ssize(stages), "stage")));
  for (auto &&[index, stage] : llvm::enumerate(stages))
    stage.*field = given.values[given.isList ? index : 0];
}

Scale resolveScale(StringRef name, const Given &given, int stages,
                   std::optional<int> microbatches) {
  if (!given.rows.empty() && std::ssize(given.rows) != stages)
    JsonReader::fail(given.where,
                     text("'{0}' has {1}, but there are {2}: give one for each, or a single list",
                          name, counted(std::ssize(given.rows), "list"), counted(stages, "stage")));
  const llvm::ArrayRef<Given> rows =
      given.rows.empty() ? llvm::ArrayRef<Given>(given) : llvm::ArrayRef<Given>(given.rows);
  const int64_t wanted = microbatches ? *microbatches : std::ssize(rows.front().values);
  Scale scale;
  bool isUnit = true;
  for (const Given &row : rows) {
    if (row.values.empty() || (row.isList && std::ssize(row.values) != wanted))
      JsonReader::fail(row.where, text("'{0}' lists {1}, but there are {2}: give one for each",
                                       name, counted(std::ssize(row.values), "factor"),
                                       counted(wanted, "microbatch")));
    scale.rows.push_back(row.values);
    isUnit = isUnit && llvm::all_of(row.values, [](double factor) { return factor == 1; });
  }
  return isUnit ? Scale() : scale;
}

Costs resolve(const GivenKeys &keys, int stages, std::optional<int> microbatches) {
  Costs costs(stages);
  for (const auto &key : globalKeys)
    if (const auto found = keys.find(key.name); found != keys.end())
      costs.*key.field = found->second.values.front();
  for (const auto &key : stageKeys)
    resolveStageKey(keys, key.name, key.field, costs.stages);
  resolveStageKey(keys, recomputeKey, &StageCosts::recompute, costs.stages);
  for (const auto &key : scaleKeys)
    if (const auto found = keys.find(key.name); found != keys.end())
      costs.*key.field = resolveScale(key.name, found->second, stages, microbatches);
  for (const UnitKey &key : unitKeys) {
    const auto found = keys.find(key.name);
    // The planner prices a model in seconds and bytes.
    if (found == keys.end() ? keys.contains("model") : found->second.isTrue)
      costs.*key.field = key.unit;
  }

  for (StageCosts &stage : costs.stages) {
    if (!keys.contains("backward"))
      stage.backward = stage.backwardInput + stage.backwardWeight;
    else if (!keys.contains("backward_input") && !keys.contains("backward_weight"))
      stage.backwardInput = stage.backwardWeight = stage.backward / 2;
    if (!keys.contains("retained"))
      stage.retained = stage.activation;
  }
  return costs;
}

/// How many stages the first list of them has, or 0.
int stagesListedIn(const GivenKeys &keys) {
  for (const auto &[name, given] : keys) {
    const size_t count = isAmong(name, scaleKeys) ? given.rows.size() : given.values.size();
    if (given.isList && count > 0)
      return static_cast<int>(count);
  }
  return 0;
}

/// The shortest spelling that reads back as `value`.
std::string exactly(double value) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

template <typename Range> std::string listOf(const Range &values) {
  return "[" + llvm::join(llvm::to_vector(llvm::map_range(values, exactly)), ", ") + "]";
}

std::string spellingOf(const Scale &scale) {
  if (scale.rows.size() == 1)
    return scale.rows[0].size() == 1 ? exactly(scale.rows[0][0]) : listOf(scale.rows[0]);
  std::vector<std::string> rows;
  rows.reserve(scale.rows.size());
  for (const std::vector<double> &row : scale.rows)
    rows.push_back(listOf(row));
  return "[" + llvm::join(rows, ", ") + "]";
}

} // namespace

llvm::Expected<Costs> readCosts(const SourcePtr &file, int stages, ListLength length,
                                std::optional<int> microbatches) {
  return attempt([&] {
    const GivenKeys keys = readKeys(file);
    const int listed = length == ListLength::Any ? stagesListedIn(keys) : 0;
    return resolve(keys, listed > 0 ? listed : stages, microbatches);
  });
}

llvm::Expected<Costs> loadCosts(llvm::StringRef path, int stages, ListLength length,
                                int microbatches) {
  if (path.empty())
    return Costs(stages);
  llvm::Expected<SourcePtr> file = readTextFile(path);
  if (!file)
    return file.takeError();
  return readCosts(*file, stages, length, microbatches);
}

void writeCosts(const Costs &costs, llvm::raw_ostream &out) {
  llvm::ListSeparator members(",\n");
  const auto write = [&](StringRef name, const std::string &value) {
    out << members << "  \"" << name << "\": " << value;
  };
  out << "{\n";
  for (const auto &key : stageKeys) {
    const auto values =
        llvm::map_range(costs.stages, [&](const StageCosts &stage) { return stage.*key.field; });
    if (key.version == 1 || llvm::any_of(values, [](double value) { return value != 0; }))
      write(key.name, listOf(values));
  }
  if (llvm::any_of(costs.stages,
                   [](const StageCosts &stage) { return stage.recompute.has_value(); }))
    write(recomputeKey, listOf(llvm::map_range(costs.stages, [](const StageCosts &stage) {
            return stage.recompute.value_or(stage.forward);
          })));
  for (const auto &key : globalKeys)
    if (costs.*key.field != Costs::unlimited)
      write(key.name, exactly(costs.*key.field));
  for (const auto &key : scaleKeys)
    if (!(costs.*key.field).isUnit())
      write(key.name, spellingOf(costs.*key.field));
  for (const UnitKey &key : unitKeys)
    if ((costs.*key.field).countsBase())
      write(key.name, "true");
  out << "\n}\n";
}

} // namespace schedc
