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

constexpr FormatVersion formatVersion = {"costs file", 1};

template <typename Owner> struct Key {
  llvm::StringLiteral name;
  double Owner::*field;
};

constexpr std::array<Key<StageCosts>, 8> stageKeys = {{
    {"forward", &StageCosts::forward},
    {"backward_input", &StageCosts::backwardInput},
    {"backward_weight", &StageCosts::backwardWeight},
    {"backward", &StageCosts::backward},
    {"message", &StageCosts::message},
    {"activation", &StageCosts::activation},
    {"retained", &StageCosts::retained},
    {"static", &StageCosts::staticMemory},
}};

constexpr std::array<Key<Costs>, 3> globalKeys = {{
    {"overlap", &Costs::overlap},
    {"latency", &Costs::latency},
    {"bandwidth", &Costs::bandwidth},
}};

struct Given {
  Location where;
  bool isList = false;
  std::vector<double> values;
};

using GivenKeys = std::map<StringRef, Given>;

double readCost(JsonReader &json, StringRef key) {
  const Location where = json.here();
  const double value = json.readNumber();
  if (value < 0)
    JsonReader::fail(where, text("'{0}' cannot be negative, but it is {1}", key, number(value)));
  if (value > limits::cost)
    abandon(
        {Code::Limit, text("'{0}' is past the limit of {1}", key, number(limits::cost)), where});
  if (key == "bandwidth" && value < 1 / limits::cost)
    JsonReader::fail(where, "'bandwidth' must be above zero; leave it out for unlimited");
  return value + 0.0; // Turns -0 into 0.
}

GivenKeys readKeys(const SourcePtr &file) {
  formatVersion.checkMemberOf(file);
  std::vector<StringRef> known = {"version"};
  for (const auto &key : stageKeys)
    known.push_back(key.name);
  for (const auto &key : globalKeys)
    known.push_back(key.name);

  GivenKeys keys;
  JsonReader json(file);
  json.readObject(known, [&](StringRef key) {
    if (key == "version")
      return static_cast<void>(json.readNumber());
    if (key == "bandwidth" && json.skipNull())
      return;
    Given &given = keys[key] = {json.here(), json.isAtArray(), {}};
    if (!given.isList)
      return given.values.push_back(readCost(json, key));
    if (llvm::any_of(globalKeys, [&](const auto &global) { return global.name == key; }))
      JsonReader::fail(given.where, text("'{0}' takes one number, not a list", key));
    json.readArray([&] {
      if (given.values.size() == limits::stages)
        abandon(pastLimit(limits::stages, "stages", given.where));
      given.values.push_back(readCost(json, key));
    });
  });
  json.expectEnd();
  return keys;
}

Costs resolve(const GivenKeys &keys, int stages) {
  Costs costs(stages);
  for (const auto &[name, field] : globalKeys)
    if (const auto found = keys.find(name); found != keys.end())
      costs.*field = found->second.values.front();
  for (const auto &[name, field] : stageKeys) {
    const auto found = keys.find(name);
    if (found == keys.end())
      continue;
    const Given &given = found->second;
    if (given.isList && std::ssize(given.values) != stages)
      JsonReader::fail(
          given.where,
          text("'{0}' lists {1}, but there are {2}: give one for each, or a single number", name,
               counted(std::ssize(given.values), "number"), counted(stages, "stage")));
    for (int stage = 0; stage < stages; ++stage)
      costs.stages[stage].*field = given.values[given.isList ? stage : 0];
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

/// The shortest spelling that reads back as `value`.
std::string exactly(double value) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

} // namespace

llvm::Expected<Costs> readCosts(const SourcePtr &file, int stages, ListLength length) {
  return attempt([&] {
    const GivenKeys keys = readKeys(file);
    for (const auto &[name, given] : keys)
      if (length == ListLength::Any && given.isList && !given.values.empty())
        return resolve(keys, static_cast<int>(given.values.size()));
    return resolve(keys, stages);
  });
}

llvm::Expected<Costs> loadCosts(llvm::StringRef path, int stages, ListLength length) {
  if (path.empty())
    return Costs(stages);
  llvm::Expected<SourcePtr> file = readTextFile(path);
  if (!file)
    return file.takeError();
  return readCosts(*file, stages, length);
}

void writeCosts(const Costs &costs, llvm::raw_ostream &out) {
  llvm::ListSeparator members(",\n");
  out << "{\n";
  for (const auto &key : stageKeys) {
    out << members << "  \"" << key.name << "\": [";
    llvm::interleaveComma(costs.stages, out,
                          [&](const StageCosts &stage) { out << exactly(stage.*key.field); });
    out << ']';
  }
  for (const auto &[name, field] : globalKeys)
    if (costs.*field != Costs::unlimited)
      out << members << "  \"" << name << "\": " << exactly(costs.*field);
  out << "\n}\n";
}

} // namespace schedc
