#include "python/bindings/Planner.h"

#include "compiler/formats/Files.h"
#include "planner/request/Fields.h"
#include "planner/request/PlanFields.h"
#include "planner/trainers/Export.h"
#include "python/bindings/Job.h"

#include <pybind11/stl.h>

#include <future>

namespace py = pybind11;

namespace schedc {
namespace {

using namespace planner;

/// By the names of flags. True is a flag that stands bare.
using Values = std::map<std::string, std::variant<bool, std::string>>;

struct Answer {
  /// What `--json` prints.
  std::string fields;
  Job job;
  WarningTexts warnings;
  /// For a plan: writes its files into a folder, and returns their paths.
  std::function<std::vector<std::string>(const std::string &)> write = {};
};

std::string wordOf(const Flag &flag, const Values::mapped_type &value) {
  const bool *isOn = std::get_if<bool>(&value);
  if (flag.form == Flag::Form::Switch) {
    if (!isOn)
      abandon({Code::Usage, flag.name + ": expected True or False"});
    return *isOn ? "true" : "false";
  }
  if (!isOn)
    return std::get<std::string>(value);
  if (!*isOn || flag.form != Flag::Form::OptionalValue)
    abandon({Code::Usage, text("{0}: expected {1}, found {2}", flag.name, flag.valueName,
                               *isOn ? "True" : "False")});
  return "";
}

template <typename Request>
Request requestOf(const Values &values, const std::optional<std::string> &config) {
  Request request;
  Flags flags = flagsOf(request);
  orRaise(attempt([&] {
    for (const auto &[name, value] : values) {
      const auto flag = std::ranges::find(flags, name, &Flag::name);
      if (flag == flags.end())
        abandon({Code::Usage, "unexpected " + quote(name)});
      flag->store(wordOf(*flag, value));
    }
  }));
  if (config)
    request.training.config = orRaise(decodeText("<model>", *config));
  return request;
}

template <typename Request> std::vector<std::string> flagNames() {
  Request request;
  std::vector<std::string> names;
  for (const Flag &flag : flagsOf(request))
    names.push_back(flag.name);
  return names;
}

Answer answerOf(llvm::json::Object fields, const Plan &plan, const Warnings &warnings) {
  return {text("{0}", llvm::json::Value(std::move(fields))),
          {*plan.source, plan.estimate.costs, {}, plan.memoryLimit},
          textsOf(warnings)};
}

Answer estimateJob(const Values &values, const std::optional<std::string> &config) {
  const auto request = requestOf<EstimateRequest>(values, config);
  Warnings warnings;
  const EstimateAnswer result = orRaise([&] {
    const py::gil_scoped_release noGil;
    return answer(request, warnings);
  }());
  return answerOf(fieldsOf(result), result.plan, warnings);
}

/// Python runs the handlers of signals only in its main thread, so the search gets another.
llvm::Expected<PlanAnswer> searchUntilInterrupted(PlanRequest request, Warnings &warnings) {
  constexpr auto pollPeriod = std::chrono::milliseconds(20);
  std::atomic<bool> isInterrupted = false;
  request.stop = &isInterrupted;
  auto search = std::async(std::launch::async, [&] { return answer(request, warnings); });
  const auto isOver = [&] {
    const py::gil_scoped_release noGil;
    return search.wait_for(pollPeriod) == std::future_status::ready;
  };
  while (!isOver())
    isInterrupted = isInterrupted || PyErr_CheckSignals() != 0;
  llvm::Expected<PlanAnswer> result = search.get();
  if (!isInterrupted)
    return result;
  llvm::consumeError(result.takeError());
  throw py::error_already_set();
}

Answer planJob(const Values &values, const std::optional<std::string> &config) {
  Warnings warnings;
  PlanAnswer result =
      orRaise(searchUntilInterrupted(requestOf<PlanRequest>(values, config), warnings));
  Answer answer = answerOf(fieldsOf(result), result.planning.winner(), warnings);
  answer.write = [result = std::move(result)](const std::string &folder) {
    return orRaise(writePlan(result, folder));
  };
  return answer;
}

} // namespace

void definePlanner(py::module_ &module) {
  py::class_<Answer>(module, "Answer")
      .def_readonly("fields", &Answer::fields)
      .def_readonly("job", &Answer::job)
      .def_readonly("warnings", &Answer::warnings)
      .def("write",
           [](const Answer &answer, const std::string &folder) { return answer.write(folder); });
  module.def("estimate", estimateJob);
  module.def("plan", planJob);
  module.def("estimate_flags", flagNames<EstimateRequest>);
  module.def("plan_flags", flagNames<PlanRequest>);
}

} // namespace schedc
