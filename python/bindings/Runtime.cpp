// schedc._runtime: a Pipeline whose stages are Python functions.

#include "compiler/formats/CostsJson.h"
#include "dsl/Load.h"
#include "python/bindings/Errors.h"
#include "python/bindings/Input.h"
#include "python/bindings/LeafWatch.h"
#include "python/bindings/ProcessGroups.h"
#include "python/bindings/PythonFrontend.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/MemoryProbe.h"
#include "schedc/Pipeline.h"

#include "llvm/ADT/STLExtras.h"

#include <pybind11/functional.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/utils/pybind.h>

namespace schedc {
namespace {

/// A stage's own exception comes out as itself, with its traceback, and our account as a note.
[[noreturn]] void raiseFrom(const Error &error) {
  const auto annotated = [&](const py::error_already_set &original) {
    if (py::hasattr(original.value(), "add_note"))
      original.value().attr("add_note")(error.what());
    return original;
  };
  try {
    std::rethrow_if_nested(error);
  } catch (const py::error_already_set &original) {
    throw annotated(original);
  } catch (python_error &fromAutograd) {
    fromAutograd.restore();
    throw annotated(py::error_already_set());
  } catch (...) { // NOLINT(bugprone-empty-catch): the message has its text.
  }
  raiseInPython(error.code(), error.what());
}

/// Runs `body` without the GIL, which autograd and the stages take as they need it.
template <typename Body> auto outsidePython(Body body) {
  const torch::PyWarningHandler asPythonWarnings;
  try {
    const py::gil_scoped_release noGil;
    return body();
  } catch (const Error &error) {
    raiseFrom(error);
  }
}

void checkSignals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0)
    throw py::error_already_set();
}

using MaybeTensors = std::vector<std::optional<at::Tensor>>;

/// What Python does for the step in progress. It is lent for each step, and not kept, so that the
/// garbage collector sees no cycle that it cannot break.
struct Callbacks {
  /// `Step.forward`, `Step.loss` and `Step.copy_state`, which say what these take and give.
  py::function forward;
  std::function<at::Tensor(int stage, int microbatch)> loss;
  std::function<std::function<void()>(int stage)> copyState;
  ReplicaHooks hooks;
  std::vector<DdpFacts> wrappers;
  /// For a training step, once it is certain to run.
  std::function<void()> begin;
  /// `Step.build_weight_work`.
  std::function<std::function<void()>(int stage)> buildWeightWork;
};

/// What the runtime needs to know of a PipelineStage.
struct StageFacts {
  Tensors parameters;
  std::map<std::string, at::Tensor> tied;
  bool splitsBackward;
  bool takesSlices;
  bool overlaps;
  bool buildsWeightWork;
  /// These two are `Frontend::WeightWork`'s.
  bool splitsToo;
  bool takesOverProducts;
};

/// The leaves to pass over, and a LeafWatch's listener, which also gets the microbatch.
using LeafRequest = std::pair<Tensors, std::function<bool(const at::Tensor &, int)>>;

using MaybeGroup = std::optional<ProcessGroupPointer>;

class Runner {
public:
  Runner(const CompiledSchedule &schedule, const MaybeGroup &group, const MaybeGroup &carrier,
         c10::Device device, double timeout, bool dynamicShapes, int gatheredStages,
         const std::map<int, StageFacts> &own, const std::optional<StepTuning> &stepTuning) {
    PipelineOptions options{.reduction = Reduction::Sum,
                            .dynamicShapes = dynamicShapes,
                            .frontend = frontend,
                            .gatheredStages = gatheredStages,
                            .stepTuning = stepTuning};
    options.hooks = {[this](int stage) { lent->hooks.gather(stage); },
                     [this](int stage) { lent->hooks.release(stage); },
                     [this](int stage) { lent->hooks.reduce(stage); },
                     [this](int stage) { lent->hooks.awaitGather(stage); }};
    frontend->beginTraining = [this] { lent->begin(); };
    frontend->findReplicatedWeights = [this] { return groups->weightsOf(lent->wrappers); };
    frontend->copyState = [this](int stage) { return lent->copyState(stage); };
    for (const auto &[number, facts] : own)
      if (facts.buildsWeightWork)
        frontend->weightWork[number] = {
            [this, stage = number] { return lent->buildWeightWork(stage); }, facts.splitsToo,
            facts.takesOverProducts};
    const MeshOptions place{.device = device,
                            .timeout = std::chrono::duration<double>(timeout),
                            .whileWaiting = checkSignals};
    outsidePython([&] {
      groups.emplace(group.value_or(nullptr), carrier.value_or(nullptr), place);
      options.memoryInUse = memoryProbe(groups->mesh.device());
      std::vector<Stage> stages;
      stages.reserve(own.size());
      for (const auto &[number, facts] : own)
        stages.push_back(stageOf(facts));
      const Loss loss = [this](const Tensors &, const Tensors &) {
        return lent->loss(pipeline->currentStage(), pipeline->currentMicrobatch());
      };
      pipeline.emplace(schedule, groups->mesh, std::move(stages), loss, options);
    });
  }

  /// It may wait for the device, and for threads that need the GIL to let go of a tensor.
  ~Runner() {
    PyThreadState *const thread = PyEval_SaveThread();
    pipeline.reset();
    groups.reset();
    PyEval_RestoreThread(thread);
  }
  Runner(const Runner &) = delete;
  Runner &operator=(const Runner &) = delete;

  /// `inputs` are there for their shapes. They and `targets` are also watched for writes that would
  /// spoil a recomputation.
  void run(bool trains, const std::vector<Tensors> &inputs, const std::vector<Tensors> &targets,
           const Callbacks &callbacks, const std::optional<LeafRequest> &leaves,
           const StepOptions &options) {
    std::vector<Batch> microbatches(std::max(inputs.size(), targets.size()));
    for (auto &&[batch, tensors] : llvm::zip(microbatches, inputs))
      batch.inputs = tensors;
    for (auto &&[batch, tensors] : llvm::zip(microbatches, targets))
      batch.targets = tensors;
    lent = &callbacks;
    std::optional<LeafWatch> watch;
    if (leaves)
      watch.emplace(leaves->first, [&](const at::Tensor &leaf) {
        return leaves->second(leaf, pipeline->currentMicrobatch());
      });
    frontend->watches = [&](const at::Tensor &leaf) { return watch && watch->watches(leaf); };
    outsidePython([&] {
      std::optional<CpuMemoryCounter> counter;
      if (options.measure && groups->mesh.device().is_cpu())
        counter.emplace();
      trains ? pipeline->stepMicrobatches(microbatches, options)
             : pipeline->evaluateMicrobatches(microbatches, options);
    });
    if (watch)
      watch->rethrow();
  }

  std::vector<bool> anyReplica(const ProcessGroupPointer &group, const std::vector<bool> &flags) {
    return outsidePython([&] { return groups->anyOf(group, flags); });
  }

  void synchronize() {
    outsidePython([&] { groups->mesh.synchronize(); });
  }

  void sumOverRanks(const at::Tensor &tensor) {
    outsidePython([&] { groups->sumOverRanks(tensor); });
  }

  /// Makes a function of the Pipeline a method of the Runner.
  template <auto function, typename... Arguments> auto call(Arguments... arguments) {
    return outsidePython([&] { return std::invoke(function, *pipeline, arguments...); });
  }

private:
  using Backward = std::function<void()>;

  Stage stageOf(const StageFacts &facts) {
    Stage stage{[this](const Tensors &inputs) { return forward(inputs); }, facts.parameters,
                facts.tied, facts.splitsBackward};
    if (facts.takesSlices)
      stage.forwardSlice = [this](const Tensors &inputs, Carried &carried) {
        return forward(inputs, &carried);
      };
    if (facts.overlaps)
      stage.overlapped = [this](const Tensors &inputs, const Backward &backward) {
        return forward(inputs, nullptr, backward);
      };
    return stage;
  }

  Tensors forward(const Tensors &inputs, Carried *carried = nullptr,
                  const Backward &backward = {}) {
    std::vector<std::pair<size_t, std::string>> edges;
    for (const InputEdge &edge : pipeline->inputEdges())
      edges.emplace_back(edge.tensors, edge.note);
    const py::gil_scoped_acquire gil;
    py::object offer = py::none();
    if (backward)
      offer = py::cpp_function(backward, py::call_guard<py::gil_scoped_release>());
    auto [results, note, left] =
        lent->forward(pipeline->currentStage(), pipeline->currentMicrobatch(),
                      edges.empty() ? Tensors() : inputs, edges, pipeline->isRecomputing(),
                      carried ? py::cast(*carried) : py::none(), offer)
            .cast<std::tuple<MaybeTensors, std::string, std::optional<Carried>>>();
    if (carried && left)
      *carried = std::move(*left);
    pipeline->setOutputNote(std::move(note));
    Tensors outputs;
    for (std::optional<at::Tensor> &result : results)
      outputs.push_back(std::move(result).value_or(at::Tensor()));
    return outputs;
  }

  const std::shared_ptr<Frontend> frontend = makePythonFrontend();
  const Callbacks *lent = nullptr;
  std::optional<ProcessGroups> groups;
  std::optional<Pipeline> pipeline;
};

void define(py::module_ &module) {
  using Count = std::optional<int64_t>;
  using Hook = std::function<void(int)>;
  py::class_<CompiledSchedule>(module, "CompiledSchedule")
      .def(py::init([](const Input &source, Count ranks, Count microbatches, Count chunks,
                       const std::map<std::string, int64_t> &params,
                       const std::optional<Input> &costs, double memoryLimit) {
        return outsidePython([&] {
          const SourcePtr file = orThrow(openInput(source, openSource));
          return compileSchedule(file, {ranks, microbatches, chunks, params},
                                 costs ? orThrow(openInput(*costs, readTextFile)) : nullptr,
                                 memoryLimit);
        });
      }))
      .def("with_microbatches",
           [](const CompiledSchedule &schedule, int64_t count) {
             return outsidePython([&] { return withMicrobatches(schedule, count); });
           })
      .def_property_readonly("stages", &CompiledSchedule::stages)
      .def_property_readonly("slices", &CompiledSchedule::slices)
      .def_property_readonly("source",
                             [](const CompiledSchedule &schedule) {
                               return Input(schedule.impl().file->name, schedule.impl().file->text);
                             })
      .def_property_readonly("costs",
                             [](const CompiledSchedule &schedule) {
                               std::string json;
                               llvm::raw_string_ostream out(json);
                               writeCosts(schedule.impl().costs, out);
                               return Input("costs", json);
                             })
      .def("ranks_of", &CompiledSchedule::ranksOf)
      .def("has_loss", &CompiledSchedule::hasLoss)
      .def("stages_of", &CompiledSchedule::stagesOf);
  py::class_<StepTuning>(module, "StepTuning")
      .def(py::init<uint64_t, bool, bool, std::optional<double>, bool, int, std::string,
                    std::vector<c10d::ProcessGroup *>>());
  using py::literals::operator""_a;
  py::class_<StageFacts>(module, "StageFacts")
      .def(py::init<Tensors, decltype(StageFacts::tied), bool, bool, bool, bool, bool, bool>(),
           "parameters"_a, "tied"_a, "splits_backward"_a, "takes_slices"_a, "overlaps"_a,
           "builds_weight_work"_a, "splits_too"_a = false, "takes_over_products"_a = false);
  py::class_<Runner>(module, "Runner")
      .def(py::init<const CompiledSchedule &, const MaybeGroup &, const MaybeGroup &, c10::Device,
                    double, bool, int, const std::map<int, StageFacts> &,
                    const std::optional<StepTuning> &>())
      .def(
          "run",
          [](Runner &runner, bool trains, const std::vector<Tensors> &inputs,
             const std::vector<Tensors> &targets, const py::function &forward,
             const decltype(Callbacks::loss) &loss, const decltype(Callbacks::copyState) &copyState,
             const decltype(Callbacks::buildWeightWork) &buildWeightWork, const Hook &gather,
             const Hook &awaitGather, const Hook &release, const Hook &reduce,
             const std::vector<DdpFacts> &wrappers, const std::optional<LeafRequest> &leaves,
             const std::function<void()> &begin, bool measure, const std::string &label,
             const std::vector<std::pair<int64_t, int64_t>> &sizes, bool skipTuning) {
            StepOptions options{
                .keepOutputs = false, .measure = measure, .label = label, .skipTuning = skipTuning};
            for (const auto &[rows, length] : sizes)
              options.sizes.push_back({rows, length});
            runner.run(trains, inputs, targets,
                       {forward,
                        loss,
                        copyState,
                        {gather, release, reduce, awaitGather},
                        wrappers,
                        begin,
                        buildWeightWork},
                       leaves, options);
          })
      .def("any_replica", &Runner::anyReplica)
      .def("synchronize", &Runner::synchronize)
      .def("sum_over_ranks", &Runner::sumOverRanks)
      .def("set_microbatches", &Runner::call<&Pipeline::setMicrobatches, int64_t>)
      .def("is_tied_copy", &Runner::call<&Pipeline::isTiedCopy, const at::Tensor &>)
      .def("forget_shapes", &Runner::call<&Pipeline::forgetShapes>)
      .def("unsplit_stages", &Runner::call<&Pipeline::unsplitStages>)
      .def("cost_model", &Runner::call<&Pipeline::costModel>)
      .def("last_tuned_step",
           [](Runner &runner) {
             TunedStep step = runner.call<&Pipeline::lastTunedStep>();
             return std::pair(std::move(step.program), std::move(step.costs));
           })
      .def("profile", &Runner::call<&Pipeline::profile>)
      .def("write_profile", &Runner::call<&Pipeline::writeProfile, const std::string &>)
      .def("write_trace", &Runner::call<&Pipeline::writeTrace, const std::string &>);
  defineFrontendTypes(module);
  module.def("peak_memory_of", peakMemoryOf);
}

} // namespace
} // namespace schedc

PYBIND11_MODULE(_runtime, module) { schedc::define(module); }
