#include "planner/PlanFields.h"

#include "planner/Fields.h"
#include "planner/Megatron.h"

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
  fields["torchtitan"] = fieldsOf(training, planning.forTorchtitan);
  if (planning.forMegatron) {
    llvm::json::Object megatron = fieldsOf(training, *planning.forMegatron);
    megatron["layout"] = megatronLayout(planning.forMegatron->split);
    fields["megatron"] = std::move(megatron);
  }
  return fields;
}

} // namespace schedc::planner
