#include "planner/request/PlanRequest.h"

namespace schedc::planner {
namespace {

constexpr int mostRows = 100;

PlanAnswer answerOrAbandon(const PlanRequest &request, Warnings &warnings) {
  Training training = orAbandon(loadTraining(request.training));
  Fixed fixed = effectivePartOf(request.layout.fixed, training, warnings);
  if (!request.layout.profilePath.empty()) {
    // Its times would show neither FSDP's gathers within a microbatch, nor an overlap.
    fixed.sharding = fixed.sharding.value_or(
        abilitiesOf(request.trainer.value_or(Trainer::Schedc)).shardings.front());
    fixed.expertOverlap = fixed.expertOverlap.value_or(ExpertOverlap::None);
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
                      .tunes = request.tunes,
                      .trainer = request.trainer,
                      .margin = request.margin,
                      .mayRecompute = request.mayRecompute,
                      .mayOffload = request.mayOffload,
                      .onProgress = request.onProgress,
                      .stop = request.stop}));
  return {std::move(training), std::move(planning)};
}

} // namespace

Flags flagsOf(PlanRequest &request) {
  Flags flags = flagsOf(request.training, request.layout);
  allowBare(flagNamed(flags, "--recompute"), request.mayRecompute,
            "the tuner may recompute stages");
  allowBare(flagNamed(flags, "--offload"), request.mayOffload, "the search may offload");
  flags.push_back(
      choiceFlag("--trainer", request.trainer,
                 "Who will run the plan (default: schedc, with a plan for each other)"));
  const auto storeMargin = [&request](llvm::StringRef word) {
    request.margin = orAbandon(parseMargin("--memory-margin", word));
  };
  flags.push_back({"--memory-margin", "PERCENT|SIZE",
                   text("Usable memory to leave free, such as 5% or 4GiB (default: {0}%)",
                        number(100 * Margin().share)),
                   storeMargin});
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
