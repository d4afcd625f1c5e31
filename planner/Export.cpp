#include "planner/Export.h"

#include "compiler/formats/Files.h"
#include "compiler/formats/Targets.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "planner/Megatron.h"
#include "planner/Torchtitan.h"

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

} // namespace

llvm::Expected<std::vector<std::string>> writePlan(const Training &training,
                                                   const Planning &planning, StringRef folder) {
  return attempt([&] {
    // All is worded before anything is written, so that a refusal leaves no part of a plan behind.
    const Plan &winner = planning.winner();
    const Plan &titan = planning.forTorchtitan;
    const StringRef titanScheduleName = "torchtitan-schedule.csv";
    const StringRef titanReads = titan.source == winner.source ? "schedule.csv" : titanScheduleName;
    const std::string titanSchedulePath = pathIn(folder, titanReads);
    const std::string megatronPath = pathIn(folder, "megatron.args");
    std::vector<std::pair<std::string, std::string>> files = {
        {pathIn(folder, "schedule.csv"), csvOf(winner)},
        {pathIn(folder, "costs.json"), costsFileOf(winner)},
        {pathIn(folder, "torchtitan.toml"), torchtitanOptions(training, titan, titanSchedulePath)},
        {pathIn(folder, "torchtitan_0_3.py"),
         torchtitanModule(training, titan, titanReads, TorchtitanRelease::V03)},
        {pathIn(folder, "torchtitan_0_4.py"),
         torchtitanModule(training, titan, titanReads, TorchtitanRelease::V04)}};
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
