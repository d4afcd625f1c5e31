#include "runtime/replicate/Replication.h"

#include "runtime/execute/Layout.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace schedc {

Collectives collectivesFor(const Mesh::Impl &mesh, const PipelineOptions &options) {
  const bool hasReplicas = mesh.replicas.size > 1;
  return {.reduce = hasReplicas || options.hooks.reduce,
          .shard = (hasReplicas && options.shardParameters) || options.hooks.gather ||
                   options.hooks.release};
}

Replication::Replication(Mesh::Impl &mesh, const std::map<int, Stage> &stages,
                         const PipelineOptions &options)
    : mesh(mesh), hooks(options.hooks), ties(mesh, stages) {
  llvm::MapVector<c10::TensorImpl *, std::pair<at::Tensor, int>> homes;
  const auto add = [&](const at::Tensor &parameter, int stage) {
    if (!parameter.defined())
      throwUsage("stage {0} lists an undefined parameter", stage);
    int &home =
        homes.insert({parameter.unsafeGetTensorImpl(), {parameter, stage}}).first->second.second;
    if (home != stage || ties.contains(parameter))
      home = shared;
  };
  for (const auto &[number, stage] : stages) {
    for (const at::Tensor &parameter : stage.parameters)
      add(parameter, number);
    for (const auto &[name, parameter] : stage.tied)
      add(parameter, number);
  }

  std::map<int, Tensors> byStage;
  for (const auto &[key, entry] : homes) {
    parameters.push_back(entry.first);
    byStage[entry.second].push_back(entry.first);
  }
  forOptimizer = parameters;
  if (mesh.replicas.size > 1)
    makeBuckets(byStage, options.shardParameters);
}

void Replication::makeBuckets(const std::map<int, Tensors> &parametersByStage, bool shards) {
  const std::string mine = Layout(parameters).encode();
  for (const auto &[replica, theirs] :
       llvm::enumerate(mesh.exchangeNotes(mesh.replicas, mine, "comparing parameters")))
    if (theirs != mine)
      throwUsage("replica {0} has other parameters than this one: they must agree in number, shape "
                 "and type",
                 replica);

  llvm::DenseMap<c10::TensorImpl *, at::Tensor> standIns;
  for (const auto &[stage, own] : parametersByStage) {
    std::map<std::pair<at::ScalarType, bool>, Tensors> kinds;
    for (const at::Tensor &parameter : own) {
      if (parameter.device() != mesh.device)
        throwUsage("a parameter is on {0}, but the mesh is on {1}", parameter.device().str(),
                   mesh.device.str());
      kinds[{parameter.scalar_type(), parameter.requires_grad()}].push_back(parameter);
    }
    for (auto &[kind, members] : kinds) {
      const Bucket &bucket =
          buckets[stage].emplace_back(mesh, std::move(members), shards && stage != shared);
      for (const auto &[member, standIn] : llvm::zip(bucket.members(), bucket.optimized()))
        standIns[member.unsafeGetTensorImpl()] = standIn;
    }
  }
  for (at::Tensor &parameter : forOptimizer)
    parameter = standIns.lookup(parameter.unsafeGetTensorImpl());
}

void Replication::beginStep() {
  ties.beginStep();
  for (auto &[stage, own] : buckets)
    for (Bucket &bucket : own)
      bucket.beginStep();
}

void Replication::endStep() {
  for (const Bucket &bucket : buckets[shared]) {
    bucket.collect();
    mesh.communicateNow(Activity::with(mesh.replicas, none, "summing shared gradients"),
                        [&bucket] { bucket.reduce(); });
  }
  const Tensors unused = findUnused();
  for (auto &[stage, own] : buckets)
    for (Bucket &bucket : own)
      bucket.endStep();
  for (const at::Tensor &parameter : unused)
    parameter.mutable_grad().reset();
  ties.sumGradients();
}

Tensors Replication::findUnused() {
  Tensors trained;
  std::vector<int> uses;
  for (const auto &[stage, own] : buckets) {
    for (const Bucket &bucket : own) {
      if (!bucket.isTrained)
        continue;
      llvm::append_range(trained, bucket.optimized());
      llvm::append_range(uses, bucket.usage());
    }
  }
  if (trained.empty())
    return {};
  const at::Tensor counts = at::tensor(uses).to(mesh.device, at::kFloat, /*non_blocking=*/true);
  mesh.communicateNow(Activity::with(mesh.replicas, none, "finding unused weights"),
                      [this, counts] { mesh.replicas.transport->allReduce(counts); });
  if (!llvm::is_contained(uses, 0))
    return {};

  const at::Tensor onHost = counts.cpu();
  Tensors unused;
  for (const auto &[index, parameter] : llvm::enumerate(trained))
    if (onHost.const_data_ptr<float>()[index] == 0)
      unused.push_back(parameter);
  return unused;
}

std::function<void()> Replication::gather(int stage) {
  if (hooks.gather)
    hooks.gather(stage);
  const std::list<Bucket> &own = buckets[stage];
  for (const Bucket &bucket : own)
    bucket.allocate();
  return [&own] { std::ranges::for_each(own, &Bucket::gather); };
}

std::function<void()> Replication::reduce(int stage) {
  if (hooks.reduce)
    hooks.reduce(stage);
  const std::list<Bucket> &own = buckets[stage];
  for (const Bucket &bucket : own)
    if (bucket.collect()) // Its copies come after the event that the program waits for.
      mesh.streams->fence();
  return [&own] { std::ranges::for_each(own, &Bucket::reduce); };
}

void Replication::release(int stage) {
  if (hooks.release)
    hooks.release(stage);
  std::ranges::for_each(buckets[stage], &Bucket::release);
}

Tensors Replication::wholeParameters() {
  llvm::DenseMap<c10::TensorImpl *, at::Tensor> copies;
  for (const auto &[stage, own] : buckets) {
    for (const Bucket &bucket : own) {
      bucket.allocate();
      mesh.communicateNow(Activity::with(mesh.replicas, none, "gathering parameters"),
                          [&bucket] { bucket.gather(); });
      for (const at::Tensor &member : bucket.members())
        copies[member.unsafeGetTensorImpl()] = member.detach().clone();
      bucket.release();
    }
  }
  Tensors result;
  for (const at::Tensor &parameter : parameters)
    result.push_back(copies.empty() ? parameter.detach().clone()
                                    : copies.lookup(parameter.unsafeGetTensorImpl()));
  return result;
}

at::Tensor Replication::clipGradientNorm(double maxNorm) {
  const c10::NoGradGuard noGradients;
  const at::Tensor squares = at::zeros({1}, at::TensorOptions(mesh.device).dtype(at::kDouble));
  for (const auto &[parameter, own] : llvm::zip(parameters, forOptimizer)) {
    const bool isSlice = !own.is_same(parameter);
    const bool countsHere = (isSlice || mesh.replicas.self == 0) && !ties.isCopy(parameter);
    if (countsHere && own.grad().defined())
      squares.add_(at::linalg_vector_norm(own.grad(), 2, std::nullopt, false,
                                          c10::promoteTypes(own.scalar_type(), at::kFloat))
                       .square());
  }
  for (const Group *group : {&mesh.replicas, &mesh.pipeline})
    if (group->size > 1)
      mesh.communicateNow(Activity::with(*group, none, "summing the gradient norm"),
                          [group, squares] { group->transport->allReduce(squares); });

  at::Tensor norm = squares.sqrt().squeeze();
  constexpr double guardAgainstZero = 1e-6; // As in torch.nn.utils.clip_grad_norm_.
  const at::Tensor factor = norm.add(guardAgainstZero).reciprocal().mul(maxNorm).clamp_max(1.0);
  for (const at::Tensor &own : forOptimizer)
    if (own.grad().defined())
      own.grad().mul_(factor);
  return norm;
}

} // namespace schedc
