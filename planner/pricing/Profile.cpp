#include "planner/pricing/Profile.h"

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "compiler/formats/JsonReader.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc::planner {
namespace {

/// A costs file may leave times out, but their default of 1 would pass for a second.
llvm::Error checkHasTimes(const SourcePtr &file) {
  return attempt([&] {
    const auto has = [&](llvm::StringRef key) { return JsonReader(file).seekMember(key); };
    if (!has("forward") || (has("backward_input") ? !has("backward_weight")
                                                  : has("backward_weight") || !has("backward")))
      JsonReader::fail({file}, "a profile needs 'forward', and 'backward' or else both "
                               "'backward_input' and 'backward_weight'");
  });
}

void applyToPass(const Profile &profile, double StageCosts::*measured, double Load::*pass,
                 Workload &workload) {
  const std::vector<StageCosts> &stages = profile.measured.stages;
  const std::vector<int> &halves = profile.split.halves;
  const auto timeOf = [&](int begin, int end) {
    return std::accumulate(
        stages.begin() + begin, stages.begin() + end, 0.0,
        [&](double sum, const StageCosts &stage) { return sum + stage.*measured; });
  };
  const auto layersOf = [&](int begin, int end) {
    const Load load =
        workload.layersLoad(std::reduce(halves.begin(), halves.begin() + begin),
                            std::reduce(halves.begin() + begin, halves.begin() + end));
    return load.*pass;
  };

  const int count = profile.split.stages();
  const int last = count - 1;
  const bool hasInnerLayers = count > 2 && layersOf(1, last) > 0;
  const double scale = hasInnerLayers
                           ? timeOf(1, last) / layersOf(1, last)
                           : timeOf(0, count) / (workload.embedding.*pass + layersOf(0, count) +
                                                 workload.prediction.*pass + workload.head.*pass);
  for (Load *piece : workload.pieces())
    piece->*pass *= scale;
  if (hasInnerLayers) {
    workload.embedding.*pass = std::max(0.0, timeOf(0, 1) - layersOf(0, 1));
    workload.head.*pass =
        std::max(0.0, timeOf(last, count) - layersOf(last, count) - workload.prediction.*pass);
  }
}

} // namespace

llvm::Expected<Profile> loadProfile(llvm::StringRef path, llvm::StringRef layersByStage, int layers,
                                    std::optional<int> stages) {
  llvm::Expected<Split> split = layersByStage.empty() ? Split() : parseSplit(layersByStage);
  if (!split)
    return split.takeError();
  llvm::Expected<SourcePtr> file = readTextFile(path);
  if (!file)
    return file.takeError();
  llvm::Expected<Costs> costs = layersByStage.empty()
                                    ? readCosts(*file, stages.value_or(0), ListLength::Any)
                                    : readCosts(*file, split->stages());
  if (!costs)
    return costs.takeError();
  if (llvm::Error error = checkHasTimes(*file))
    return error;
  if (llvm::all_of(costs->stages, [](const StageCosts &stage) { return stage.forward == 0; }) &&
      !costs->stages.empty())
    return refuse({Code::Syntax, "every forward of this profile takes no time", {*file}});
  if (!layersByStage.empty())
    return Profile{std::move(*costs), std::move(*split)};

  const auto count = static_cast<int>(costs->stages.size());
  if (count == 0)
    return refuse(
        {Code::Usage,
         quote(path) + " does not tell how many stages were profiled: give --profile-layers"});
  if (llvm::Error error = checkStageCount(layers, count))
    return error;
  return Profile{std::move(*costs), evenSplit(layers, count)};
}

void applyProfile(const Profile &profile, Workload &workload) {
  Workload estimated = workload;
  applyToPass(profile, &StageCosts::forward, &Load::forward, workload);
  applyToPass(profile, &StageCosts::backwardInput, &Load::input, workload);
  applyToPass(profile, &StageCosts::backwardWeight, &Load::weight, workload);
  applyToPass(profile, &StageCosts::backward, &Load::backward, workload);

  // A profile does not tell these parts apart, so they keep their estimated shares.
  for (const auto &[piece, before] : llvm::zip(workload.pieces(), estimated.pieces())) {
    const double scale = before->time() > 0 ? piece->time() / before->time() : 0;
    piece->recomputation *= scale;
    piece->communication *= scale;
    piece->host *= scale;
    piece->overlappable *= scale;
  }
}

} // namespace schedc::planner
