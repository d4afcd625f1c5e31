#include "planner/request/PlanFields.h"

#include "planner/request/Fields.h"
#include "planner/trainers/Megatron.h"
#include "planner/trainers/Torchtitan.h"

namespace schedc::planner {
namespace {

llvm::json::Array listOf(const Training &training, llvm::ArrayRef<Plan> plans) {
  llvm::json::Array list;
  for (const Plan &plan : plans)
    list.push_back(fieldsOf(training, plan));
  return list;
}

} // namespace

llvm::json::Object fieldsOf(const PlanAnswer &answer) {
  const auto &[training, planning] = answer;
  llvm::json::Object fields = fieldsOf(training, planning.winner());
  fields["plans"] = listOf(training, planning.ranked);
  fields["near_misses"] = listOf(training, planning.nearMisses);
  fields["gain"] = planning.gain();
  fields["baseline"] = fieldsOf(training, planning.evenBaseline);
  fields["trainer"] = wordFor(planning.trainer.value_or(Trainer::Schedc));
  const double limit = planning.winner().memoryLimit;
  fields["memory_limit_gib"] = limit / gibibyte;
  fields["memory_margin_gib"] = (training.gpu.usableMemory() - limit) / gibibyte;
  if (planning.passedOver)
    fields["passed_over"] = fieldsOf(training, *planning.passedOver);
  if (planning.forTorchtitan) {
    llvm::json::Object torchtitan = fieldsOf(training, *planning.forTorchtitan);
    if (const Refusal refusal = torchtitanRefusal(training, planning.forTorchtitan->layout))
      torchtitan["refusal"] = *refusal;
    fields["torchtitan"] = std::move(torchtitan);
  }
  if (planning.forMegatron) {
    llvm::json::Object megatron = fieldsOf(training, *planning.forMegatron);
    megatron["layout"] = megatronLayout(training.model, planning.forMegatron->split);
    fields["megatron"] = std::move(megatron);
  }
  return fields;
}

} // namespace schedc::planner
