// Draws nodes that have their rows and columns already, folded to as many as fit a page.
#pragma once

#include "simulator/views/Canvas.h"
#include "simulator/views/Style.h"

namespace schedc {

struct Graph {
  struct Node {
    std::string name;
    Colour colour;
    int rank;
    int column;
    bool isMarked = false;
    bool isInWindow = true;
  };
  enum class Edge : uint8_t { Marked, Need, Order, Overlap };

  /// Rank by rank, each in the order of its row.
  std::vector<Node> nodes = {};
  /// By the indices of their ends.
  std::map<std::pair<size_t, size_t>, Edge> edges = {};
  std::string title = {};
  std::string meaningOfMark = {};
  /// Then a fold keeps all that is marked, and what is around it. Else it keeps the first and the
  /// last columns, in the ranks that have the most marks there.
  bool keepsMarks = false;
  bool isFull = false;
  /// What the window leaves out.
  std::string note = {};
};

llvm::Error drawGraph(const Graph &graph, PictureFormat format, llvm::raw_ostream &out);

} // namespace schedc
