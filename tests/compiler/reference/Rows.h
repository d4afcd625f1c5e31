// Schedules in the plainest form. Nothing in this folder includes any of the project's code, so
// that what it says is a second opinion.
#pragma once

#include <string>
#include <vector>

namespace reference {

struct Item {
  int stage;
  /// "F", "B", "I", "W", "SEND_F", "SEND_B", "RECV_F" or "RECV_B".
  std::string kind;
  int microbatch;

  bool operator==(const Item &) const = default;
  bool isSend() const { return kind.starts_with("SEND"); }
  bool isTransfer() const { return kind.size() > 1; }
  std::string name() const { return std::to_string(stage) + kind + std::to_string(microbatch); }
  /// One name for B and I, either of which gives the input gradient.
  std::string result() const { return Item{stage, kind == "I" ? "B" : kind, microbatch}.name(); }
};

using Cell = std::vector<Item>;
using Rows = std::vector<std::vector<Cell>>;

/// The actions that `action` needs, with B standing for I too.
inline std::vector<Item> needsOf(const Item &action, int stages) {
  const auto &[stage, kind, microbatch] = action;
  if (kind == "F")
    return stage == 0 ? std::vector<Item>{} : std::vector<Item>{{stage - 1, "F", microbatch}};
  if (kind == "W")
    return {{stage, "B", microbatch}};
  if (stage + 1 == stages)
    return {{stage, "F", microbatch}};
  return {{stage, "F", microbatch}, {stage + 1, "B", microbatch}};
}

inline std::string csvOf(const Rows &rows) {
  std::string csv;
  for (const std::vector<Cell> &row : rows) {
    for (const Cell &cell : row)
      csv += cell.size() == 1 ? cell[0].name() + ","
                              : "(" + cell[0].name() + ";" + cell[1].name() + ")OVERLAP_F_B,";
    csv += "\n";
  }
  return csv;
}

} // namespace reference
