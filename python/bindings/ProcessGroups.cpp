#include "python/bindings/ProcessGroups.h"

namespace schedc {
namespace {

Mesh meshOn(const ProcessGroupPointer &pipeline, const ProcessGroupPointer &carrier,
            const MeshOptions &options) {
  const c10::Device device = resolveDevice(options.device);
  const Membership membership = membershipOf(pipeline, carrier, device, options.timeout);
  return Mesh(std::make_shared<Mesh::Impl>(device, membership, Membership(), options));
}

/// DDP allocates room for all gradients when it is made, and keeps a view of it for each weight.
std::vector<GradientMemory> memoryOf(const c10d::Reducer &reducer) {
  std::vector<GradientMemory> all;
  for (const c10d::GradBucket &bucket : reducer.get_grad_buckets(/*return_zero_tensors=*/false))
    all.push_back({bucket.getParameters(), bucket.getBuffer(), std::ssize(bucket.getParameters())});
  return all;
}

} // namespace

ProcessGroups::ProcessGroups(const ProcessGroupPointer &pipeline,
                             const ProcessGroupPointer &carrier, const MeshOptions &options)
    : mesh(meshOn(pipeline, carrier, options)) {}

Group &ProcessGroups::replicasIn(const ProcessGroupPointer &group) {
  Mesh::Impl &impl = mesh.impl();
  Group *&replicas = joined[group.get()]; // Its transport keeps the group alive.
  if (!replicas)
    replicas = &impl.addReplicas(membershipOf(group, group, impl.device, impl.alarm.timeout));
  return *replicas;
}

std::vector<ReplicatedWeights> ProcessGroups::weightsOf(const std::vector<DdpFacts> &wrappers) {
  using Reduce = ReplicatedWeights::Reduce;
  std::vector<ReplicatedWeights> sets;
  for (const auto &[stage, group, weights, averages, bucketBytes, reducer] : wrappers)
    if (group->getSize() > 1)
      sets.push_back({stage, &replicasIn(group), weights,
                      averages ? Reduce::Average : Reduce::Later, bucketBytes,
                      reducer ? memoryOf(**reducer) : std::vector<GradientMemory>()});
  return sets;
}

std::vector<bool> ProcessGroups::anyOf(const ProcessGroupPointer &group,
                                       const std::vector<bool> &flags) {
  std::vector<bool> result = flags;
  if (group->getSize() > 1)
    mesh.impl().guard(
        [&] { result = mesh.impl().anyOf(replicasIn(group), flags, "finding unused weights"); });
  return result;
}

void ProcessGroups::sumOverRanks(const at::Tensor &tensor) {
  Mesh::Impl &impl = mesh.impl();
  if (impl.pipeline.size > 1)
    impl.guard([&] {
      impl.communicateInTurn(impl.pipeline,
                             Activity::with(impl.pipeline, none, "summing over the ranks"),
                             impl.pipeline.transport->allReduce(tensor));
    });
}

} // namespace schedc
