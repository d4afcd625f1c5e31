// Judges a schedule the slow and obvious way.
#pragma once

#include "tests/compiler/reference/Rows.h"

#include <cstdint>
#include <map>
#include <set>

namespace reference {

enum class Ending : uint8_t { Finished, Stuck, WrongTensor };

enum class Transfers : uint8_t {
  /// Sends and receives are skipped, and tensors arrive by themselves.
  Implied,
  /// A send and a receive finish together.
  Unbuffered,
  /// A send never waits.
  Buffered,
};

class Judge {
public:
  explicit Judge(Rows written);

  bool hasTransfers() const { return writesTransfers; }
  bool isWellFormed() const { return wellFormed; }
  // All that follows requires a well-formed schedule.

  /// Whether each link's sends and receives name the same tensors in the same order, and those are
  /// the tensors that must cross it.
  bool isPaired() const;
  /// Every way in which a run can end, found by trying all interleavings of the ranks.
  std::set<Ending> endings(Transfers transfers) const;

  /// The fewest needs on any cycle of waits among the actions.
  int shortestCycle() const;
  /// Whether each pair is an action and one that it needs, which in turn stands no earlier in its
  /// row than the next pair's action.
  bool isCycle(const std::vector<std::pair<std::string, std::string>> &waits) const;

  /// When the last cell ends, given the time of each stage's F, B, I and W. Requires soundness.
  double makespan(const std::vector<std::map<std::string, double>> &times, double overlap,
                  double latency) const;

private:
  struct Place {
    int rank;
    int column;
  };
  using Heads = std::vector<int>;

  bool checkForm();
  int stages() const { return static_cast<int>(rankOf.size()); }
  /// The rank at the other end, or -1 if there is none.
  int peerOf(const Item &transfer) const;
  bool hasRun(const std::string &result, const Heads &heads) const;
  bool canRun(const Cell &cell, const Heads &heads, Transfers transfers) const;
  std::vector<std::string> tensorsOf(int rank, int peer, bool sent, size_t before) const;

  Rows rows;
  std::map<int, int> rankOf;
  /// Each item's first place, by its result.
  std::map<std::string, Place> placeOf;
  bool writesTransfers = false;
  bool wellFormed;
};

} // namespace reference
