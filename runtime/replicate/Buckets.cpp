#include "runtime/replicate/Buckets.h"

#include "runtime/transport/Borrow.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/empty.h>
#include <c10/util/strides.h>

namespace schedc {

using Reduce = ReplicatedWeights::Reduce;

namespace {

c10::TensorImpl *keyOf(const at::Tensor &weight) { return weight.unsafeGetTensorImpl(); }

int64_t elementsOf(const Tensors &weights) {
  int64_t count = 0;
  for (const at::Tensor &weight : weights)
    count += weight.numel();
  return count;
}

/// Autograd and the fused optimizers want a gradient in its weight's memory format.
at::Tensor viewFor(const at::Tensor &weight, const at::Tensor &flat, int64_t offset) {
  return weight.is_non_overlapping_and_dense()
             ? flat.as_strided(weight.sizes(), weight.strides(), offset)
             : flat.as_strided(weight.sizes(), c10::contiguous_strides(weight.sizes()), offset);
}

/// Covers each of the set's weights once: with what is lent, and the rest by type.
std::vector<GradientMemory> memoryFor(const ReplicatedWeights &set) {
  llvm::DenseSet<c10::TensorImpl *> covered;
  std::vector<GradientMemory> all;
  for (const GradientMemory &memory : set.lent) {
    const auto fits = [&](const at::Tensor &weight) {
      return gradientTypeOf(weight) == memory.flat.scalar_type() &&
             weight.device() == memory.flat.device();
    };
    if (!memory.flat.defined() || memory.flat.numel() != elementsOf(memory.weights) ||
        !llvm::all_of(memory.weights, fits))
      continue;
    all.push_back(memory);
    for (const at::Tensor &weight : memory.weights)
      covered.insert(keyOf(weight));
  }
  std::map<at::ScalarType, Tensors> rest;
  for (const at::Tensor &weight : set.weights)
    if (!covered.contains(keyOf(weight)))
      rest[gradientTypeOf(weight)].push_back(weight);
  for (auto &[type, weights] : rest)
    all.push_back({std::move(weights)});
  return all;
}

} // namespace

std::vector<Bucket> BucketSpec::layOut(const std::vector<ReplicatedWeights> &sets) {
  std::vector<Bucket> buckets;
  const ByWeight earlierFlats = std::exchange(ownFlats, ByWeight());
  int position = 0;
  for (const ReplicatedWeights &set : sets) {
    Positions wanted;
    for (const at::Tensor &weight : set.weights)
      wanted[keyOf(weight)] = position++;
    for (const GradientMemory &memory : memoryFor(set))
      if (llvm::any_of(memory.weights,
                       [&](auto &weight) { return wanted.contains(keyOf(weight)); }))
        addBuckets(buckets, set, memory.weights, chooseFlat(memory, wanted, earlierFlats), wanted);
  }
  // A backward meets the weights last to first.
  std::ranges::sort(buckets, std::greater(), [](const Bucket &bucket) {
    return std::pair(bucket.startsEarly, bucket.position);
  });
  return buckets;
}

void BucketSpec::markStraggler(const at::Tensor &weight) { stragglers[keyOf(weight)] = weight; }

/// A trainer may have kept an earlier step's gradient while it cleared `.grad`. That memory is then
/// the trainer's, and is left alone.
at::Tensor BucketSpec::chooseFlat(const GradientMemory &memory, const Positions &wanted,
                                  const ByWeight &earlierFlats) {
  const auto isFree = [&](const at::Tensor &flat, int64_t views) {
    int64_t inPlace = 0;
    bool areAllInPlace = true;
    for (const at::Tensor &weight : memory.weights) {
      inPlace += hasGradientIn(weight, flat) ? 1 : 0;
      areAllInPlace &= hasGradientIn(weight, flat) || !wanted.contains(keyOf(weight));
    }
    return areAllInPlace || static_cast<int64_t>(flat.storage().use_count()) <= 1 + views + inPlace;
  };
  if (memory.flat.defined() && isFree(memory.flat, memory.views))
    return memory.flat;

  const at::Tensor &first = memory.weights.front();
  const int64_t count = elementsOf(memory.weights);
  at::Tensor flat = earlierFlats.lookup(keyOf(first));
  if (!flat.defined() || flat.numel() != count || flat.scalar_type() != gradientTypeOf(first) ||
      !isFree(flat, 0))
    flat = at::empty({count}, at::TensorOptions(device).dtype(gradientTypeOf(first)));
  return ownFlats[keyOf(first)] = flat;
}

/// From the end of `flat` to its start. A weight that is not wanted parts two buckets.
void BucketSpec::addBuckets(std::vector<Bucket> &buckets, const ReplicatedWeights &set,
                            const Tensors &weights, const at::Tensor &flat,
                            const Positions &wanted) const {
  const bool keepsEarlier = set.reduce != Reduce::Sum || set.replicas->self == 0;
  Bucket bucket{&set};
  int64_t begin = flat.numel();
  int64_t end = begin;
  const auto closeBucket = [&] {
    char *data = static_cast<char *>(flat.data_ptr()) + begin * flat.element_size();
    bucket.flat = borrow(data, end - begin, flat.options(), flat);
    if (!bucket.members.empty())
      buckets.push_back(std::move(bucket));
    bucket = {&set};
    end = begin;
  };
  for (const at::Tensor &weight : llvm::reverse(weights)) {
    const auto found = wanted.find(keyOf(weight));
    if (found == wanted.end()) {
      closeBucket();
      end = begin -= weight.numel();
      continue;
    }
    if (weight.device() != device)
      throwUsage("a parameter with replicas is on {0}, but its stage is on {1}",
                 weight.device().str(), device.str());
    begin -= weight.numel();
    bucket.members.emplace_back(weight, viewFor(weight, flat, begin), keepsEarlier);
    bucket.position = std::min(bucket.position, found->second);
    bucket.startsEarly &= set.reduce != Reduce::Later && !stragglers.contains(keyOf(weight));
    if ((end - begin) * flat.element_size() >= set.bucketBytes)
      closeBucket();
  }
  closeBucket();
}

} // namespace schedc
