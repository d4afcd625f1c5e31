#include "planner/PlanRequest.h"

namespace schedc::planner {
namespace {

constexpr int mostRows = 100;

PlanAnswer answerOrAbandon(const PlanRequest &request, Warnings &warnings) {
  Training training = orAbandon(loadTraining(request.training));
  Fixed fixed = effectivePartOf(request.layout.fixed, training, warnings);
  if (!request.layout.profilePath.empty()) {
    // FSDP's gathers within a microbatch would not show in its times.
    fixed.sharding = fixed.sharding.value_or(Sharding::Zero1);
    if (!(fixed.tensor && fixed.context && fixed.microBatch && fixed.recompute))
      abandon({Code::Usage, "a profile holds only for the settings that it was measured with: "
                            "give --tp, --cp, --micro-batch and --recompute"});
    if (training.model.experts() > 0 && !fixed.expert)
      abandon({Code::Usage, "a profile holds only for the expert parallelism that it was "
                            "measured with: give --ep"});
  }
  Planning planning = orAbandon(
      plan(training, {.fixed = fixed,
                      .chunks = request.layout.chunks,
                      .grain = request.grain,
                      .profile = orAbandon(loadProfile(request.layout, training.model.depth(), {})),
                      .rows = request.rows,
                      .tunes = request.tunes}));
  return {std::move(training), std::move(planning)};
}

} // namespace

Flags flagsOf(PlanRequest &request) {
  Flags flags = flagsOf(request.training, request.layout);
  allowBare(flagNamed(flags, "--recompute"), request.mayRecompute, "the search chooses");
  allowBare(flagNamed(flags, "--offload"), request.mayOffload, "the search chooses");
  const auto storeGrain = [&request](llvm::StringRef word) {
    const std::optional<Grain> grain = grainNamed(word);
    if (!grain)
      abandon({Code::Usage, "--split: expected layers|half-layers, found " + quote(word)});
    request.grain = *grain;
  };
  flags.push_back(
      {"--split", "layers|half-layers", "Where stages may be cut (default: layers)", storeGrain});
  flags.push_back(countFlag("--top", request.rows,
                            text("Layouts to rank (default: {0})", request.rows), 1, mostRows));
  flags.push_back(
      switchFlag("--tune", request.tunes, "Go beyond the library's schedules (default: it does)"));
  return flags;
}

llvm::Expected<PlanAnswer> answer(const PlanRequest &request, Warnings &warnings) {
  return attempt([&] { return answerOrAbandon(request, warnings); });
}

} // namespace schedc::planner
