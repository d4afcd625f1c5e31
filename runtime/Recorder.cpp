#include "runtime/Recorder.h"

#include "compiler/formats/Files.h"
#include "runtime/control/Notices.h"
#include "simulator/views/ChromeTrace.h"

namespace schedc {

void Recorder::addStep(const ProgramPointer &program, std::vector<Measurement> measurements) {
  constexpr size_t mostSteps = 16;
  count = stepsOf(program) + 1;
  if (std::exchange(measured, program) != program)
    steps.clear();
  if (steps.size() == mostSteps)
    steps.pop_front();
  steps.push_back(std::move(measurements));
}

template <typename T> std::vector<std::vector<T>> Recorder::collect(const std::vector<T> &own) {
  std::vector<std::vector<T>> all;
  if (mesh.replicas.self != 0)
    return all;
  mesh.guard([&] {
    if (mesh.pipeline.self != 0)
      return mesh.pipeline.mailbox->send(0, Mailbox::Topic::Setup, noticeOf(own));
    all.push_back(own);
    for (int rank = 1; rank < mesh.pipeline.size; ++rank)
      all.push_back(valuesIn<T>(mesh.receiveNotice(
          Activity::with(mesh.pipeline, rank, "collecting measurements"), Mailbox::Topic::Setup)));
  });
  return all;
}

std::vector<MeasuredStep> Recorder::collectSteps() {
  if (steps.empty())
    throwUsage("no step has been measured: set StepOptions::measure, or in Python step within "
               "`with schedule.measure()`");
  std::vector<MeasuredStep> all;
  for (const std::vector<Measurement> &own : steps)
    if (MeasuredStep step = collect(own); !step.empty())
      all.push_back(std::move(step));
  return all;
}

std::optional<Costs> Recorder::collectCosts(const std::map<int, Stage> &stages, bool knowsMemory) {
  const std::vector<MeasuredStep> all = collectSteps();
  const Shape &shape = (*measured)->shape;
  std::vector<double> staticBytes(shape.stages());
  std::set<const c10::TensorImpl *> counted;
  for (const auto &[number, stage] : stages)
    for (const at::Tensor &parameter : stage.parameters)
      if (counted.insert(parameter.unsafeGetTensorImpl()).second) // With its gradient.
        staticBytes[number] +=
            static_cast<double>(parameter.nbytes()) * (parameter.requires_grad() ? 2 : 1);
  const std::vector<std::vector<double>> byRank = collect(staticBytes);
  if (all.empty())
    return std::nullopt;
  for (int stage = 0; stage < shape.stages(); ++stage)
    staticBytes[stage] = byRank[shape.rankOfStage[stage]][stage];
  return costsOf(*measured, all, staticBytes, knowsMemory);
}

void Recorder::writeTrace(const std::string &path) {
  const std::vector<MeasuredStep> all = collectSteps();
  if (all.empty())
    return;
  orThrow(writeFile(path, [&](llvm::raw_ostream &out) {
    writeChromeTrace(timelineOf(**measured, all.back()), out);
    return llvm::Error::success();
  }));
}

} // namespace schedc
