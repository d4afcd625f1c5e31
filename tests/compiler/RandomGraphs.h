// The reference's random graphs and prices, as the compiler takes them.
#pragma once

#include "tests/compiler/reference/GenerateGraph.h"
#include "tests/support/Schedules.h"

namespace schedc::test {

struct Sample {
  explicit Sample(unsigned seed)
      : generator(seed), graph(soundGraph(generator, 1 + generator.below(4))) {}

  llvm::Expected<Source> read() const {
    return readSched(graph.script(), {std::ssize(graph.rows), graph.microbatches});
  }

  reference::Generator generator;
  reference::Graph graph;
};

inline Costs costsOf(const reference::Prices &prices) {
  Costs costs(0);
  for (const std::map<std::string, double> &stage : prices.stages)
    costs.stages.push_back({stage.at("F"), stage.at("I"), stage.at("W"), stage.at("B"), 0,
                            stage.at("activation"), stage.at("retained"), stage.at("static"),
                            stage.at("R"), stage.at("checkpoint")});
  costs.overlap = prices.overlap;
  costs.latency = prices.latency;
  costs.hostBandwidth = prices.hostBandwidth;
  costs.timeScale = {prices.timeScale};
  costs.memoryScale = {prices.memoryScale};
  return costs;
}

} // namespace schedc::test
