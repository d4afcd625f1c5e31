// One stretch of time as rows of characters. `drawInTerminal` stacks these.
#pragma once

#include "simulator/views/Summary.h"

namespace schedc {

/// One row of characters, each with its background, if it has one.
struct TextRow {
  std::string letters;
  std::vector<std::optional<Colour>> colours;

  /// Both lengthen the row as needed.
  void write(int column, llvm::StringRef words);
  void fill(int begin, int end, char letter, std::optional<Colour> colour = {});
};

class TerminalBand {
public:
  /// `scale` is the columns for each unit of time. A label may pass the band's end by `overhang`.
  TerminalBand(Interval time, double scale, int overhang);

  /// "F5" where each rank has one stage, and else "2F5".
  static std::string labelOf(const Panel &panel, Action action);

  TextRow axis(const Scene &scene) const;
  /// Each of the rank's actions on `lane`, as a bar and its label.
  TextRow actions(const Panel &panel, int rank, Lane lane);
  TextRow phases(const Panel &panel) const;
  TextRow summary(const Panel &panel, RankGroup ranks, Lane lane) const;

  /// What the characters of `summary` mean.
  static llvm::ArrayRef<const char *> legendOfSummary();
  /// Whether a cell so far had no room for its whole label.
  bool hasShortenedLabels() const { return isShortened; }

private:
  int columnOf(double moment) const;
  /// Writes the first of `labels` that fits, and returns whether that is the first of all.
  bool addBar(TextRow &row, Interval bar, char filler, std::optional<Colour> colour,
              llvm::ArrayRef<std::string> labels) const;
  void addCell(TextRow &row, Interval cell, char edge, const Panel &panel, Action action);
  void addBesideCells(TextRow &row, Interval bar, const Panel &panel,
                      const Instruction &instruction) const;

  const Interval time;
  const double scale;
  const int overhang;
  const int width;
  bool isShortened = false;
};

} // namespace schedc
