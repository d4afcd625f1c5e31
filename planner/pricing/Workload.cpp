#include "planner/pricing/Workload.h"

#include "planner/pricing/Ends.h"
#include "planner/pricing/Mixers.h"
#include "planner/pricing/Mlps.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace schedc::planner {
namespace {

/// A layer keeps only its input. What W needs is made again by I, and so is still retained.
std::array<Block, 2> blocksOf(const Pricer &pricer, const Layer &layer) {
  const Load mixer = priceMixer(pricer, layer.mixer);
  const Load mlp = priceMlp(pricer, layer.mlp, mixer);
  std::array<Block, 2> blocks = {{{mixer, mixer}, {mlp, mlp}}};
  if (!pricer.hasBackward())
    return blocks;
  for (Block &block : blocks) {
    block.recomputed.repeatForward();
    block.recomputed.workspace += mixer.activation + mlp.activation;
  }
  blocks[0].recomputed.activation = pricer.checkpoint();
  blocks[1].recomputed.activation = 0;
  return blocks;
}

/// Layers that are no part of the split, and so are recomputed only if all layers are.
Load priceLayers(const Pricer &pricer, llvm::ArrayRef<Layer> layers) {
  const bool isRecomputed = pricer.layout.recompute == Recompute::full();
  Load load;
  while (!layers.empty()) {
    const size_t alike =
        layers.take_while([&](const Layer &next) { return next == layers[0]; }).size();
    for (const Block &block : blocksOf(pricer, layers.front()))
      load.add(isRecomputed ? block.recomputed : block.usual, static_cast<double>(alike));
    layers = layers.drop_front(alike);
  }
  return load;
}

Load priceVisionTower(const Training &training, const Layout &layout, Update update) {
  const VisionTower &tower = *training.model.visionTower;
  const Pricer pricer(training, layout, update,
                      {tower.hidden, 1.0 * training.imageTokens * tower.patchesPerToken, false});
  if (training.imageTokens == 0)
    return pricer.stateOf(pricer.weightsOf(tower.parameters() / layout.tensor), pricer.replicas);
  Load load = priceLayers(pricer, tower.layers);
  load.add(pricer.stateOf(pricer.weightsOf(tower.otherParameters), pricer.replicas));
  return load;
}

void addLayers(const Pricer &trained, const Pricer &frozen, Workload &workload) {
  const Training &training = trained.training;
  llvm::SmallVector<std::pair<const Layer *, const Pricer *>> kinds;
  for (const Layer &layer : training.model.layers) {
    const Pricer *pricer = workload.layers() < training.frozenLayers ? &frozen : &trained;
    const auto kind = std::ranges::find_if(kinds,
                                           [&](const auto &known) {
                                             return known.second == pricer && *known.first == layer;
                                           }) -
                      kinds.begin();
    if (kind == std::ssize(kinds)) {
      kinds.emplace_back(&layer, pricer);
      llvm::append_range(workload.blocks, blocksOf(*pricer, layer));
    }
    workload.blockOfHalf.push_back(2 * kind);
    workload.blockOfHalf.push_back(2 * kind + 1);
  }
}

/// Sets B to what the kernels of I and W take, and then charges those two for running apart. B sums
/// the input's gradient among the tensor neighbours while it makes the weights' gradient, and I has
/// nothing to hide that behind.
void priceSplitting(const Pricer &pricer, Load &piece) {
  // Two walks of the graph in place of one. docs/benchmarks.md has measured up to 4%.
  constexpr double overhead = 0.01;
  piece.backward = piece.input + piece.weight;
  if (piece.weight == 0)
    return;
  const double sum = pricer.tensorGroup.gather(half * pricer.tokens * pricer.stream.hidden) *
                     (pricer.training.hasSequenceParallelism ? 1 : 2);
  piece.input += std::min(pricer.gpu.overlap * sum, piece.weight);
  piece.weight += overhead * piece.backward;
}

} // namespace

std::vector<Load *> Workload::pieces() {
  std::vector<Load *> loads = {&embedding, &prediction, &head};
  for (Block &block : blocks)
    loads.insert(loads.end(), {&block.usual, &block.recomputed});
  return loads;
}

Load Workload::layersLoad(int first, int halves) const {
  const int recomputedHalves = std::min(halves, 2 * std::min(recomputedLayers, layers()));
  Load load;
  const auto addAll = [&](llvm::ArrayRef<uint16_t> run, Load Block::*version) {
    if (run.empty())
      return;
    llvm::SmallVector<int, 16> counts(blocks.size());
    for (const uint16_t block : run)
      ++counts[block];
    for (const auto &[block, count] : llvm::zip(blocks, counts))
      if (count > 0)
        load.add(block.*version, count);
  };
  const auto own = llvm::ArrayRef(blockOfHalf).slice(first, halves);
  addAll(own.take_front(recomputedHalves), &Block::recomputed);
  addAll(own.drop_front(recomputedHalves), &Block::usual);
  if (first % 2 == 1 && recomputedHalves > 0) // It starts with an MLP, and keeps that one's input.
    load.activation += checkpoint;
  return load;
}

Load Workload::whole(int stages) const {
  Load sum = embedding;
  for (int stage = 0; stage < stages; ++stage) {
    const int first = layers() * stage / stages;
    sum.add(layersLoad(2 * first, 2 * (layers() * (stage + 1) / stages - first)));
  }
  sum.add(prediction);
  sum.add(head);
  sum.add(headTable, isTied ? 0 : 1);
  return sum;
}

Workload workloadOf(const Training &training, const Layout &layout) {
  const Model &model = training.model;
  const Stream text = {model.hidden, 1.0 * training.sequence, true, model.residualStreams};
  const bool isAdapted = training.loraRank > 0;
  const Pricer pricer(training, layout, isAdapted ? Update::Adapted : Update::Trained, text);
  const Pricer frozen(training, layout, Update::Frozen, text);
  const Pricer &first = isAdapted || training.frozenLayers > 0 ? frozen : pricer;

  Workload workload;
  addLayers(pricer, frozen, workload);
  workload.recomputedLayers = layout.recompute.layers;
  workload.embedding = priceEmbedding(first);
  if (model.visionTower)
    workload.embedding.add(priceVisionTower(training, layout, first.update));
  workload.prediction = priceLayers(pricer, model.predictionLayers);
  workload.prediction.add(priceJoins(pricer));
  workload.head = priceHead(pricer);
  workload.headTable = priceTable(model.isTied ? first : pricer);
  workload.isTied = model.isTied;
  workload.checkpoint = pricer.checkpoint();
  workload.overlapsReplicas = layout.sharding != Sharding::None;
  workload.runsOneAhead = layout.expertOverlap == ExpertOverlap::Paired && layout.pipeline > 1;

  workload.message = half * pricer.tokens * model.hidden * model.residualStreams / layout.tensor;
  workload.bandwidth =
      Group(training, layout.pipeline, training.gpus / layout.pipeline).pairBandwidth();
  workload.latency = training.gpu.kernelLatency + training.gpu.hopLatency;
  workload.hostBandwidth = training.gpu.hostBandwidth;
  workload.handover = priceHandover(pricer, workload.message / workload.bandwidth);
  for (Load *piece : workload.pieces())
    priceSplitting(pricer, *piece);
  return workload;
}

} // namespace schedc::planner
