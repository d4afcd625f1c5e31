#include "tools/bench/tune/Cases.h"

#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "tuner/search/Random.h"

#include "llvm/Support/JSON.h"

namespace schedc::bench {
namespace {

namespace json = llvm::json;

llvm::Expected<ReferenceCase> readCase(const json::Value &value) {
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  // The cases with offloading are all loops, and the ragged ones have whole backwards.
  std::string name, source, family, placement = "loop", allowed;
  int ranks = 0, stages = 0, microbatches = 0;
  double limit = 0, peer = 0, bound = 0, plain = 0;
  if (!fields || !fields.map("name", name) || !fields.mapOptional("source", source) ||
      !fields.mapOptional("family", family) || !fields.mapOptional("placement", placement) ||
      !fields.mapOptional("allow", allowed) || !fields.map("ranks", ranks) ||
      !fields.map("stages", stages) || !fields.map("microbatches", microbatches) ||
      !fields.map("memory_limit", limit) || !fields.map("peer_makespan", peer) ||
      !fields.mapOptional("lower_bound", bound) || !fields.mapOptional("plain_makespan", plain))
    return refuse({Code::Syntax, "a case is incomplete: " + llvm::toString(root.getError())});
  const json::Value *written = value.getAsObject()->get("costs");
  if (!written || !placementNamed(placement) || std::min({ranks, stages, microbatches}) < 1 ||
      checkSize(ranks, stages, microbatches))
    return refuse({Code::Syntax, "case " + quote(name) + " lacks its costs or a valid shape"});

  const Shape shape =
      Shape::placed(*placementNamed(placement), ranks, stages / ranks, microbatches);
  llvm::Expected<Costs> costs =
      readCosts(std::make_shared<SourceFile>(SourceFile{name, text("{0}", *written)}), shape);
  if (!costs)
    return costs.takeError();
  const TuningProblem problem{.shape = shape,
                              .costs = *costs,
                              .memoryLimit = limit,
                              .wholeBackward = plain > 0,
                              .mayOffload = allowed == "offload",
                              .mayRecompute = allowed == "recompute"};
  if (!allowed.empty())
    family = allowed == "none" ? "neither" : allowed;
  else if (plain > 0)
    family = llvm::StringRef(name).rsplit('-').second.str();
  return ReferenceCase{name, source.empty() ? family : source + " " + family, problem, peer, bound};
}

void addOddities(Costs &costs, search::Random &random) {
  costs.overlap = random.chance(0.3) ? random.between(0.5, 1.2) : 1;
  for (StageCosts &stage : costs.stages) {
    for (const auto cost :
         {&StageCosts::forward, &StageCosts::backwardInput, &StageCosts::backwardWeight,
          &StageCosts::backward, &StageCosts::activation, &StageCosts::retained})
      if (random.chance(0.15))
        stage.*cost *= random.below(4);
    stage.staticMemory = random.chance(0.3) ? random.between(0, 2) : 0;
  }
}

} // namespace

llvm::Expected<std::vector<ReferenceCase>> loadReferenceCases(llvm::StringRef path) {
  llvm::Expected<SourcePtr> file = readTextFile(path);
  if (!file)
    return file.takeError();
  const std::optional<json::Value> list = llvm::expectedToOptional(json::parse((*file)->text));
  if (!list || !list->getAsArray())
    return refuse({Code::Syntax, quote(path) + " is not a JSON list of cases"});
  std::vector<ReferenceCase> cases;
  for (const json::Value &value : *list->getAsArray()) {
    llvm::Expected<ReferenceCase> reference = readCase(value);
    if (!reference)
      return reference.takeError();
    cases.push_back(std::move(*reference));
  }
  return cases;
}

TuningProblem randomProblem(uint64_t seed, const Variety &variety) {
  search::Random random(seed);
  const int ranks = 1 + random.below(variety.mostRanks);
  const int chunks = 1 + random.below(variety.mostChunks);
  const int microbatches = 1 + random.below(variety.mostMicrobatches);
  const Placement placement = random.chance(0.5) ? Placement::Loop : Placement::V;
  TuningProblem problem{Shape::placed(placement, ranks, chunks, microbatches),
                        Costs(ranks * chunks)};

  Costs &costs = problem.costs;
  const double spread = random.chance(0.3) ? 0 : random.between(0, 0.4);
  const auto near = [&](double mean) { return mean * random.between(1 - spread, 1 + spread); };
  const double input = random.between(0.8, 1.5);
  const double weight = random.between(0.4, 1.1);
  const double whole = random.chance(0.5) ? 1 : random.between(0.75, 1);
  const double retained = std::min(1.0, random.between(0.3, 1.3));
  costs.latency = random.chance(0.3) ? 0 : random.between(0, 0.3);
  costs.bandwidth = variety.hasMessages ? random.between(0.1, 1) : Costs::unlimited;
  for (StageCosts &stage : costs.stages) {
    stage = {.forward = near(1), .backwardInput = near(input), .backwardWeight = near(weight)};
    stage.backward = whole * (stage.backwardInput + stage.backwardWeight);
    stage.message = variety.hasMessages ? near(0.1) : 0;
    stage.activation = near(1);
    stage.retained = retained * stage.activation;
  }
  if (variety.hasOddities)
    addOddities(costs, random);

  std::vector<double> least(ranks);
  for (int stage = 0; stage < problem.shape.stages(); ++stage)
    least[problem.shape.rankOfStage[stage]] +=
        costs.stages[stage].activation + costs.stages[stage].staticMemory;
  const double depth = random.between(0.8, std::min(1.5 * ranks, microbatches + 1.0));
  problem.memoryLimit = std::ranges::max(least) * std::max(1.0, depth);
  problem.memoryLimit += variety.hasMessages ? 0.6 : 0; // Room for a few buffers.
  return problem;
}

std::vector<ReferenceCase> randomCases() {
  std::vector<ReferenceCase> cases;
  for (const bool hasMessages : {false, true}) {
    const std::string family = hasMessages ? "random-messages" : "random-unequal";
    for (int seed = 0; seed < 12; ++seed)
      cases.push_back(
          {text("{0}-{1}", family, seed), family, randomProblem(seed, {16, 3, 64, hasMessages})});
  }
  return cases;
}

std::vector<ReferenceCase> largeCases() {
  constexpr int ranks = 64;
  search::Random random(0);
  Costs costs(2 * ranks);
  costs.latency = 0.05;
  for (StageCosts &stage : costs.stages) {
    const double size = random.between(0.95, 1.05);
    stage = {.forward = size,
             .backwardInput = 1.1 * size,
             .backwardWeight = 0.8 * size,
             .backward = 1.9 * size,
             .retained = 0.5};
  }
  std::vector<ReferenceCase> cases;
  for (const auto &[placement, limit] :
       {std::pair("v", 128), {"v", 64}, {"v", 32}, {"loop", 128}}) {
    const std::string name = text("large-{0}-memory-{1}", placement, limit);
    const Shape shape = Shape::placed(*placementNamed(placement), ranks, 2, 512);
    cases.push_back({name, name, {shape, costs, static_cast<double>(limit)}});
  }
  return cases;
}

} // namespace schedc::bench
