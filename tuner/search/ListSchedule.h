// Builds a draft from nothing: whenever a rank is free, it runs the most urgent action it may.
#pragma once

#include "tuner/search/Agenda.h"
#include "tuner/search/Policy.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

inline constexpr std::array listTraits = {Trait::Depth,      Trait::LastDepth, Trait::BackwardBias,
                                          Trait::Seniority,  Trait::Patience,  Trait::Pace,
                                          Trait::Strictness, Trait::Wholeness};

/// The sequences, by their numbers, in the order in which every stage takes them. Without slices a
/// sequence is a microbatch.
using Order = std::vector<int>;

/// 0, 1, 2 and so on.
Order arrivalOrder(const Shape &shape);

/// It keeps its memory from one run to the next.
class ListScheduler {
public:
  explicit ListScheduler(const SearchSpace &space);

  /// Returns an objective that the draft does not exceed, but for queues on the links. It is
  /// infinite if the room was too small, or a strict policy got stuck. Otherwise the draft is
  /// sound, and fits.
  double run(const Policy &policy, const Order &order);
  const Draft &draft() const { return rows; }

private:
  /// A rank's copy of a stage.
  struct Chunk {
    int stage;
    Copy copy;
    /// The activations of its largest sequence.
    Units largest = 0;

    /// The microbatches in the order of their forwards, and of their backwards.
    std::vector<int> forwardOrder = {};
    std::vector<int> backwardOrder = {};
    /// Those that have had an I.
    std::vector<int> split = {};
    /// How far it has come in each of the three.
    int forwards = 0;
    int backwards = 0;
    int weights = 0;
    /// The activations that the sequences it has begun hold, or have yet to take.
    Units held = 0;

    int mostInFlight = 0;
    int wholeFrom = 0;
    int wholeUntil = 0;
    /// When the first microbatch's passes are due.
    double forwardDue = 0;
    double backwardDue = 0;

    int size() const { return copy.end - copy.begin; }
    int pending() const { return static_cast<int>(split.size()) - weights; }
    Units promised() const { return std::max(held, largest); }
  };

  struct Rank {
    std::vector<Chunk> chunks;
    Lanes lanes = {};
    double origin = 0;
    Units free = 0;
    /// What would be free with no W pending, and room for any sequence set aside in each chunk.
    /// While this is not negative the oldest sequence can finish, so there is no deadlock.
    Units unpromised = 0;
    /// What it runs next, as things stand, and when.
    Chunk *nextChunk = nullptr;
    Node next = {};
    double nextStart = 0;
    /// When that choice becomes final. What arrives later cannot change it.
    double turn = 0;
  };

  Units sequenceSize(int stage, int first) const;
  void reset(const Order &order);
  void follow(const Policy &policy);
  bool mayEnter(const Rank &rank, const Chunk &chunk) const;
  void plan(int index);
  void runNext(int index);

  const SearchSpace &space;
  const ActionGraph &graph;
  const int slices;
  std::vector<Rank> ranks;
  Agenda agenda;
  std::vector<Arrival> arrivals;
  Draft rows;
  double seniority = 0;
  double patience = 0;
  bool isStrict = false;
};

} // namespace schedc::search
