#include "runtime/replicate/Replication.h"

#include "runtime/control/Agreement.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

#include <ATen/ops/linalg_vector_norm.h>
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
                         const PipelineOptions &options, const Ties::RanksOfCopies &copies)
    : mesh(mesh), options(options), ties(mesh, stages, copies) {
  const auto add = [&](const at::Tensor &parameter, int stage) {
    if (!parameter.defined())
      throwUsage("stage {0} lists an undefined parameter", stage);
    const auto [entry, isNew] = homes.try_emplace(parameter.unsafeGetTensorImpl(), stage);
    if (isNew)
      parameters.push_back(parameter);
    else if (entry->second != stage)
      entry->second = shared;
  };
  for (const auto &[number, stage] : stages) {
    for (const at::Tensor &parameter : stage.parameters)
      add(parameter, number);
    for (const auto &[name, parameter] : stage.tied)
      add(parameter, number);
  }

  forOptimizer = parameters;
  if (mesh.replicas.size > 1)
    copyFirstReplica();
  if (mesh.replicas.size > 1 && options.shardParameters)
    makeShards();
}

void Replication::copyFirstReplica() {
  const std::string mine = std::to_string(llvm::xxHash64(PayloadSpec(parameters).encode()));
  for (const auto &[replica, theirs] :
       llvm::enumerate(exchangeNotices(mesh.replicas, mine, "comparing parameters", mesh.activity)))
    if (theirs != mine)
      throwUsage("replica {0} has other parameters than this one: they must agree in number, shape "
                 "and type",
                 replica);

  const c10::NoGradGuard noGradients;
  for (const at::Tensor &parameter : parameters) {
    if (parameter.device() != mesh.device)
      throwUsage("a parameter is on {0}, but the mesh is on {1}", parameter.device().str(),
                 mesh.device.str());
    wasTrained.push_back(parameter.requires_grad());
    // A sum to which only replica 0 adds anything is a broadcast.
    const at::Tensor sum = at::zeros(parameter.sizes(), parameter.options());
    if (mesh.replicas.self == 0)
      sum.copy_(parameter);
    mesh.communicateInTurn(mesh.replicas, Activity::with(mesh.replicas, none, "copying parameters"),
                           mesh.replicas.transport->allReduce(sum));
    parameter.copy_(sum);
  }
}

void Replication::makeShards() {
  std::map<std::tuple<int, at::ScalarType, bool>, Tensors> kinds;
  for (const at::Tensor &parameter : parameters)
    if (const int stage = homes.at(parameter.unsafeGetTensorImpl());
        stage != shared && !ties.contains(parameter))
      kinds[{stage, parameter.scalar_type(), parameter.requires_grad()}].push_back(parameter);

  llvm::DenseMap<c10::TensorImpl *, at::Tensor> slices;
  for (auto &[kind, members] : kinds) {
    const Shards &made = shards[std::get<0>(kind)].emplace_back(mesh.replicas, std::move(members));
    for (const auto &[member, slice] : llvm::zip(made.members(), made.optimized()))
      slices[member.unsafeGetTensorImpl()] = slice;
  }
  for (at::Tensor &parameter : forOptimizer)
    if (const at::Tensor slice = slices.lookup(parameter.unsafeGetTensorImpl()); slice.defined())
      parameter = slice;
}

Reducer &Replication::reducerOf(int stage) {
  return reducers.try_emplace(stage, mesh).first->second;
}

void Replication::beginStep(std::vector<ReplicatedWeights> others) {
  ties.beginStep();
  std::vector<ReplicatedWeights> sets = std::move(others);
  if (mesh.replicas.size > 1)
    sets.push_back(
        {shared, &mesh.replicas, {}, ReplicatedWeights::Reduce::Sum, options.bucketBytes});
  for (const auto &[parameter, own, isTrained] : llvm::zip(parameters, forOptimizer, wasTrained)) {
    if (parameter.requires_grad() != isTrained)
      throwUsage("a parameter was frozen or unfrozen: with replicas, that needs a new Pipeline");
    if (isTrained && own.is_same(parameter))
      sets.back().weights.push_back(parameter);
  }

  std::map<int, std::vector<ReplicatedWeights>> byStage = sortByStage(sets);
  for (const auto &[stage, own] : byStage)
    reducerOf(stage);
  for (auto &[stage, reducer] : reducers)
    reducer.beginStep(std::move(byStage[stage]));
  for (auto &[stage, own] : shards)
    for (Shards &ofType : own)
      if (ofType.isTrained)
        ofType.beginStep();
}

/// Each weight goes to the stage after whose last backward it is complete, and goes there once.
std::map<int, std::vector<ReplicatedWeights>>
Replication::sortByStage(const std::vector<ReplicatedWeights> &sets) const {
  std::map<int, std::vector<ReplicatedWeights>> byStage;
  llvm::DenseMap<c10::TensorImpl *, const ReplicatedWeights *> setOf;
  for (const ReplicatedWeights &set : sets) {
    std::map<int, Tensors> parts;
    for (const at::Tensor &weight : set.weights) {
      const auto [first, isNew] = setOf.try_emplace(weight.unsafeGetTensorImpl(), &set);
      if (first->second->replicas != set.replicas || first->second->reduce != set.reduce)
        throwUsage("stage {0} shares a weight with another module, but they differ in their "
                   "replicas or in no_sync",
                   set.stage);
      const auto home = homes.find(weight.unsafeGetTensorImpl());
      if (isNew) // One that was added after the first step may be any stage's.
        parts[home == homes.end() ? shared : home->second].push_back(weight);
    }
    for (auto &[stage, weights] : parts)
      byStage[stage].push_back({stage, set.replicas, std::move(weights), set.reduce,
                                set.bucketBytes,
                                stage == set.stage ? set.lent : std::vector<GradientMemory>()});
  }
  return byStage;
}

void Replication::endStep() {
  // The program has no reduce for shared weights, or for a copy that takes no microbatch.
  for (auto &[stage, reducer] : reducers)
    reducer.reduceRest();
  mesh.join();
  for (auto &[stage, reducer] : reducers)
    reducer.endStep();
  for (auto &[stage, own] : shards)
    for (Shards &ofType : own)
      if (ofType.isTrained)
        ofType.endStep(mesh.anyOf(mesh.replicas, ofType.usage(), "finding unused weights"));
  ties.sumGradients();
}

void Replication::startCollective(Job job) {
  mesh.replicas.streams->fence();
  mesh.communicate(mesh.replicas, mesh.activity, std::move(job));
}

void Replication::gather(int stage) {
  gathering.insert(stage);
  if (options.hooks.gather)
    options.hooks.gather(stage);
  for (const Shards &ofType : shards[stage]) {
    startCollective(ofType.gather());
    mesh.replicas.streams->record(Stream::Communication, /*event=*/stage);
  }
}

void Replication::awaitGather(int stage) {
  if (gathering.erase(stage) == 0)
    return;
  if (!shards[stage].empty())
    mesh.replicas.streams->wait(Stream::Compute, /*event=*/stage);
  if (options.hooks.awaitGather)
    options.hooks.awaitGather(stage);
}

void Replication::runLastBackward(int stage, llvm::function_ref<void()> backward) {
  // A hook may still change the gradients before they are reduced.
  if (options.hooks.reduce && mesh.replicas.size > 1)
    return backward();
  reducerOf(stage).runLastBackward(backward);
}

void Replication::reduce(int stage) {
  if (options.hooks.reduce)
    options.hooks.reduce(stage);
  reducerOf(stage).reduceRest();
  for (const Shards &ofType : shards[stage])
    if (ofType.isTrained)
      startCollective(ofType.reduce());
}

void Replication::release(int stage) {
  if (options.hooks.release)
    options.hooks.release(stage);
  std::ranges::for_each(shards[stage], &Shards::release);
}

Group &Replication::groupOf(int stage) {
  if (Group *group = reducerOf(stage).group())
    return *group;
  return mesh.replicas.size > 1 ? mesh.replicas : mesh.pipeline;
}

Tensors Replication::wholeParameters() {
  llvm::DenseMap<c10::TensorImpl *, at::Tensor> gathered;
  for (const auto &[stage, own] : shards) {
    for (const Shards &ofType : own) {
      mesh.communicateInTurn(mesh.replicas,
                             Activity::with(mesh.replicas, none, "gathering parameters"),
                             ofType.gather());
      for (const at::Tensor &member : ofType.members())
        gathered[member.unsafeGetTensorImpl()] = member.detach().clone();
      ofType.release();
    }
  }
  Tensors result;
  for (const at::Tensor &parameter : parameters) {
    const at::Tensor copy = gathered.lookup(parameter.unsafeGetTensorImpl());
    result.push_back(copy.defined() ? copy : parameter.detach().clone());
  }
  mesh.drain(); // They are for a checkpoint, which must not come from a step that has failed.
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
  for (Group *group : {&mesh.replicas, &mesh.pipeline})
    if (group->size > 1)
      mesh.communicateInTurn(*group, Activity::with(*group, none, "summing the gradient norm"),
                             group->transport->allReduce(squares));

  at::Tensor norm = squares.sqrt().squeeze();
  constexpr double guardAgainstZero = 1e-6; // As in torch.nn.utils.clip_grad_norm_.
  const at::Tensor factor = norm.add(guardAgainstZero).reciprocal().mul(maxNorm).clamp_max(1.0);
  for (const at::Tensor &own : forOptimizer)
    if (own.grad().defined())
      own.grad().mul_(factor);
  return norm;
}

} // namespace schedc
