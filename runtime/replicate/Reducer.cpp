#include "runtime/replicate/Reducer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

namespace schedc {

using Reduce = ReplicatedWeights::Reduce;

namespace {

at::Tensor lateGradientOf(Bucket::Member &member) {
  if (!member.late.defined())
    member.late = at::zeros(member.place.sizes(), member.place.options());
  return member.late;
}

void setLateGradientAside(Bucket::Member &member) {
  if (const at::Tensor gradient = std::exchange(member.weight.mutable_grad(), {});
      gradient.defined())
    lateGradientOf(member).add_(gradient.detach());
}

} // namespace

void Reducer::beginStep(std::vector<ReplicatedWeights> weights) {
  sets = std::move(weights);
  buckets = spec.layOut(sets);
  started = 0;
}

void Reducer::runLastBackward(llvm::function_ref<void()> backward) {
  if (buckets.size() < 2) // The only bucket is complete when the backward is.
    return backward();

  namespace autograd = torch::autograd;
  std::vector<std::pair<decltype(autograd::Edge::function), uintptr_t>> hooks;
  const auto removeHooks = llvm::make_scope_exit([&] {
    for (const auto &[accumulator, key] : hooks)
      accumulator->del_post_hook(key);
  });
  for (Bucket &bucket : buckets) {
    for (Member &member : bucket.members) {
      const auto accumulator = autograd::impl::grad_accumulator(member.weight);
      const auto hook = [this, &bucket, &member](const Tensors &outputs, const Tensors &) {
        onGradient(bucket, member);
        return outputs;
      };
      if (accumulator && bucket.startsEarly)
        hooks.emplace_back(
            accumulator,
            accumulator->add_post_hook(std::make_unique<autograd::utils::LambdaPostHook>(hook)));
    }
  }
  backward();
  // Replicas may differ in how far they have come. So that all have the buckets at one place among
  // their transfers, as the proof's model needs, none is left until after the next transfer.
  reduceRest();
}

void Reducer::onGradient(Bucket &bucket, Member &member) {
  if (&bucket < buckets.data() + started)
    return setLateGradientAside(member);
  bucket.arrivals += std::exchange(member.hasArrived, true) ? 0 : 1;
  while (started < buckets.size() && buckets[started].arrivals == buckets[started].members.size())
    startNextBucket();
}

void Reducer::reduceRest() {
  while (started < buckets.size())
    startNextBucket();
}

void Reducer::startNextBucket() {
  const Bucket &bucket = buckets[started++];
  for (const Member &member : bucket.members) {
    member.collect();
    member.weight.mutable_grad().reset(); // Nothing may add to it while it travels.
  }
  if (bucket.set->reduce != Reduce::Later)
    startAllReduce(*bucket.set, bucket.flat);
}

void Reducer::startAllReduce(const ReplicatedWeights &set, const at::Tensor &values) {
  if (values.numel() == 0)
    return;
  Group &replicas = *set.replicas;
  if (set.reduce == Reduce::Average)
    values.div_(replicas.size); // First, since the sum might overflow.
  replicas.streams->fence();
  mesh.communicate(replicas, Activity::with(replicas, none, "summing gradients"),
                   replicas.transport->allReduce(values));
}

void Reducer::endStep() {
  for (const ReplicatedWeights &set : sets)
    endSet(set);
  buckets.clear();
  sets.clear();
}

void Reducer::endSet(const ReplicatedWeights &set) {
  std::vector<Member *> members;
  std::vector<bool> facts;
  for (Bucket &bucket : buckets) {
    if (bucket.set != &set)
      continue;
    for (Member &member : bucket.members) {
      setLateGradientAside(
          member); // No hook sees one that is written by hand, or by a later stage.
      members.push_back(&member);
      facts.insert(facts.end(), {member.isUsed() || member.late.defined(), member.late.defined()});
    }
  }
  if (set.reduce != Reduce::Later)
    facts = mesh.anyOf(*set.replicas, facts, "finding unused weights");

  for (const auto &[index, member] : llvm::enumerate(members)) {
    const bool isUsed = facts[2 * index];
    const bool isLate = facts[2 * index + 1];
    if (set.reduce != Reduce::Later && (!isUsed || isLate))
      spec.markStraggler(member->weight);
    if (isUsed)
      member->weight.mutable_grad() = member->place;
    if (!isLate)
      continue;
    if (set.reduce != Reduce::Later) {
      startAllReduce(set, lateGradientOf(*member));
      set.replicas->streams->join();
    }
    member->place.add_(member->late);
  }
}

} // namespace schedc
