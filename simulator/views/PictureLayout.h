// Where the times and the ranks of a still picture go, so that it fits a page. All is in points.
#pragma once

#include "simulator/views/Folding.h"

namespace schedc {

/// A section with its place on the page.
struct PlacedSection : Section {
  double left;
  double width;

  /// Times outside the section fall on its edges.
  double xOf(double moment) const {
    return left + width * std::clamp((moment - time.start) / time.length(), 0.0, 1.0);
  }
};

struct PictureLayout {
  /// Takes the first of these that fits: every action with its label, the same with the steady
  /// state folded, every action with a label only where that fits, and a summary.
  explicit PictureLayout(const Scene &scene);

  std::vector<PlacedSection> sections;
  double width = 0;
  /// They say what is not drawn in full, and how to see it.
  std::vector<std::string> notes;
  /// Of the actions' labels. Zero if they have none.
  double labelSize = 0;

  /// A row holds the cells of so many ranks, and under them the side lanes.
  int ranksInRow = 1;
  std::vector<Lane> sideLanes;
  double cellHeight = 26;
  double sideLaneHeight = 11;
  /// Between rows. It holds the names of the phases, if they are drawn.
  double spacing = 13;
  bool hasPhases = true;

  double rowHeight() const {
    return cellHeight + sideLaneHeight * static_cast<double>(sideLanes.size());
  }

private:
  void fitRows(const Scene &scene);
  void fitTime(const Scene &scene);
  void place(llvm::ArrayRef<Section> chosen, double totalWidth);
};

} // namespace schedc
