#include "tuner/Choices.h"

#include "compiler/formats/CostsJson.h"
#include "dsl/Load.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

namespace {

TuningProblem problemFor(const TuningRequest &request, Shape shape, Costs costs) {
  return {std::move(shape),     std::move(costs),        request.memoryLimit,
          request.objective,    request.wholeBackward,   request.mayOffload,
          request.mayRecompute, request.hostMemoryLimit, request.keepsOrder};
}

llvm::Expected<Choices> choiceOfSource(const TuningRequest &request) {
  if (!request.place.empty() || request.mayRecut)
    return refuse({Code::Usage, "a source brings its own stages, so tune can neither place nor "
                                "recut them"});
  return attempt([&] {
    Warnings aboutPyTorch;
    Source source =
        orAbandon(readSource(request.source, request.shape, aboutPyTorch, BadTransfers::Discard));
    if (source.schedule().isInference())
      abandon({Code::Unsupported, "tune is for training, and this schedule has no backward"});
    const Shape shape = source.shape();
    Costs costs =
        request.costs ? orAbandon(readCosts(request.costs, shape)) : Costs(shape.stages());
    return Choices{{problemFor(request, shape, std::move(costs))}, {"given"}, {std::move(source)}};
  });
}

} // namespace

llvm::Expected<Choices> choicesFor(const TuningRequest &request) {
  if (request.source)
    return choiceOfSource(request);
  const std::string &place = request.place;
  const bool mayRecut = request.mayRecut;
  dsl::Arguments arguments = request.shape;
  if (!arguments.params.empty())
    return refuse({Code::Usage, "tune has no params of its own: -D is for a SOURCE"});
  if (!arguments.ranks || !arguments.microbatches)
    return refuse(
        {Code::Usage, "tune needs a shape: give the ranks (-p) and the microbatches (-m)"});
  llvm::Expected<Shape> asked = dsl::shapeFor(
      arguments,
      placementNamed(place).value_or(arguments.chunks ? Placement::Loop : Placement::Linear));
  if (!asked)
    return asked.takeError();

  const bool hasChunks = arguments.chunks || !place.empty();
  const bool isExact = hasChunks && !mayRecut;
  const int listed = isExact ? asked->stages() : asked->ranks;
  llvm::Expected<Costs> costs =
      request.costs ? readCosts(request.costs, listed,
                                isExact ? ListLength::Exact : ListLength::Any, asked->microbatches)
                    : Costs(listed);
  if (!costs)
    return costs.takeError();
  if (!mayRecut) {
    const int64_t stages = std::ssize(costs->stages);
    if (stages % asked->ranks != 0)
      return refuse(
          Diagnostic{Code::Usage, text("the costs list {0}, which {1} cannot share evenly",
                                       counted(stages, "stage"), counted(asked->ranks, "rank"))}
              .note("--recut FILE cuts the model anew"));
    arguments.chunks = stages / asked->ranks;
  }

  if (!place.empty() && !placementNamed(place))
    return refuse(
        {Code::Usage, "unknown placement " + quote(place) + suggestion(place, placementNames)});
  Choices choices;
  for (const llvm::StringRef name : placementNames) {
    const bool suits = name != "linear" || arguments.chunks.value_or(1) == 1;
    if (place.empty() ? !suits : name != place)
      continue;
    llvm::Expected<Shape> shape = dsl::shapeFor(arguments, placementNamed(name));
    if (!shape)
      return shape.takeError();
    if (llvm::any_of(choices.problems,
                     [&](const auto &problem) { return problem.shape == *shape; }))
      continue;
    choices.problems.push_back(
        problemFor(request, *shape, mayRecut ? costs->recut(shape->stages()) : *costs));
    choices.placements.push_back(name.str());
  }
  return choices;
}

} // namespace schedc
