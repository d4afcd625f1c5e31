// Judges graphs, copies, slices and recipes the slow and obvious way.
#pragma once

#include "tests/compiler/reference/Rows.h"

#include <map>
#include <optional>
#include <set>

namespace reference {

/// A schedule that may use all of version 2. Its rows hold no transfers.
struct Graph {
  struct Holder {
    int stage;
    int rank;
    int begin;
    int end;
  };

  int stages = 0;
  int microbatches = 0;
  int slices = 1;
  /// In the order of their declarations.
  std::vector<Holder> holders;
  std::set<std::pair<int, int>> edges;
  Rows rows;

  int rankOf(int stage, int microbatch) const;
  /// As a `.sched` file that names each action's chunk and microbatch.
  std::string script() const;
};

struct Prices {
  /// By stage: the times of "F", "B", "I", "W" and "R", and the sizes "activation", "retained",
  /// "checkpoint" and "static".
  std::vector<std::map<std::string, double>> stages;
  /// By stage and microbatch.
  std::vector<std::vector<double>> timeScale;
  std::vector<std::vector<double>> memoryScale;
  double overlap = 1;
  double latency = 0;
  double hostBandwidth = 1;
};

/// A transfer as a program spells it.
struct Transfer {
  bool isSend;
  /// The action that makes the message, and the stage that takes it.
  Item producer;
  int consumer;

  bool operator==(const Transfer &) const = default;
};
/// A rank's program: each entry is a cell, or else a transfer.
using Listing = std::vector<std::vector<std::pair<Cell, std::optional<Transfer>>>>;

class GraphJudge {
public:
  explicit GraphJudge(const Graph &graph);

  bool isWellFormed() const;
  // All that follows requires a well-formed schedule.

  /// The fewest needs on any cycle of waits, or 0 if there is no cycle.
  int shortestCycle() const;
  /// The actions that `action` needs, as the rows name them.
  std::vector<Item> needsOf(const Item &action) const;

  // The rest require a sound schedule.

  double makespan(const Prices &prices) const;
  /// For each rank: the most on its device, and the most on its host.
  std::vector<std::pair<double, double>> peaks(const Prices &prices) const;
  /// Whether the listing ends with every action run on the right tensors, when a send and a receive
  /// finish together and carry no tags.
  bool finishes(const Listing &listing) const;

private:
  /// The letters of a stage's actions on a microbatch, sorted.
  std::string lettersOf(int stage, int microbatch) const;
  bool has(int stage, int microbatch, char letter) const;
  Item backwardOf(int stage, int microbatch) const;

  const Graph &graph;
  std::set<std::pair<int, int>> edges;
  std::map<std::pair<int, int>, std::string> letters;
};

} // namespace reference
