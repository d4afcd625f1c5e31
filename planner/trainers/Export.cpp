#include "planner/trainers/Export.h"

#include "compiler/formats/Files.h"
#include "compiler/formats/Targets.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "planner/request/PlanFields.h"
#include "planner/trainers/Megatron.h"
#include "planner/trainers/Torchtitan.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;
namespace fs = llvm::sys::fs;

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
  writeCosts(plan.model, out);
  return json;
}

std::string pathIn(StringRef folder, StringRef name) {
  llvm::SmallString<128> path = folder;
  llvm::sys::path::append(path, name);
  return std::string(path);
}

std::string summaryOf(const PlanAnswer &answer) {
  llvm::json::Object fields = fieldsOf(answer);
  fields["format"] = "schedc-plan";
  fields["version"] = 1;
  return text("{0:2}\n", llvm::json::Value(std::move(fields)));
}

struct File {
  StringRef name;
  /// Empty if this plan has no such file.
  std::string content;
};

/// Every file that a plan can have.
std::vector<File> filesOf(const PlanAnswer &answer, StringRef folder) {
  const auto &[training, planning] = answer;
  const Plan &winner = planning.winner();
  const std::optional<Plan> &titan = planning.forTorchtitan;
  const std::optional<Plan> &megatron = planning.forMegatron;
  const StringRef scheduleName = "schedule.csv";
  const StringRef titanScheduleName = "torchtitan-schedule.csv";
  const bool titanHasOwn = titan && titan->source != winner.source;
  const StringRef titanReads = titanHasOwn ? titanScheduleName : scheduleName;
  const auto moduleFor = [&](TorchtitanRelease release) {
    return titan ? torchtitanModule(answer.training, *titan, titanReads, release) : "";
  };
  // Unless the plan is for Megatron-LM alone, the precision is the user's to set.
  const std::string kernels = planning.trainer ? megatronKernelArguments(training) : "";
  return {{scheduleName, winner.evicts() ? "" : csvOf(winner)},
          {"costs.json", costsFileOf(winner)},
          {"torchtitan.toml",
           titan ? torchtitanOptions(training, planning.forOldTorchtitan.value_or(*titan),
                                     pathIn(folder, titanReads))
                 : ""},
          {"torchtitan_0_3.py", moduleFor(TorchtitanRelease::V03)},
          {"torchtitan_0_4.py", moduleFor(TorchtitanRelease::V04)},
          {titanScheduleName, titanHasOwn ? csvOf(*titan) : ""},
          {"megatron.args", megatron ? megatronArguments(training, *megatron) + kernels : ""},
          {programFileName, programOf(winner)},
          {"plan.json", summaryOf(answer)}};
}

} // namespace

llvm::Expected<std::vector<std::string>> writePlan(const PlanAnswer &answer, StringRef folder) {
  return attempt([&] {
    // All is worded before anything is written, so that a refusal leaves no part of a plan behind.
    const std::vector<File> files = filesOf(answer, folder);
    std::error_code status = fs::create_directories(folder);
    for (const File &file : files)
      if (!status && file.content.empty())
        status = fs::remove(pathIn(folder, file.name));
    if (status)
      abandon({Code::Usage, text("cannot write into {0}: {1}", quote(folder), status.message())});

    std::vector<std::string> paths;
    for (const File &file : files) {
      const auto write = [&](llvm::raw_ostream &out) {
        out << file.content;
        return llvm::Error::success();
      };
      if (!file.content.empty())
        orAbandon(writeFile(paths.emplace_back(pathIn(folder, file.name)), write));
    }
    return paths;
  });
}

} // namespace schedc::planner
