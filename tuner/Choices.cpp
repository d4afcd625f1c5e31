#include "tuner/Choices.h"

#include "compiler/formats/CostsJson.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

llvm::Expected<Choices> choicesFor(const TuningRequest &request) {
  const auto &[given, place, costsFile, memoryLimit, objective, mayRecut, wholeBackward] = request;
  dsl::Arguments arguments = given;
  if (!arguments.params.empty())
    return refuse({Code::Usage, "tune has no params: -D is for .sched files"});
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
      costsFile ? readCosts(costsFile, listed, isExact ? ListLength::Exact : ListLength::Any)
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
    choices.problems.push_back({*shape, mayRecut ? costs->recut(shape->stages()) : *costs,
                                memoryLimit, objective, wholeBackward});
    choices.placements.push_back(name.str());
  }
  return choices;
}

} // namespace schedc
