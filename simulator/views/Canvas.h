// A Graphviz graph in which we place everything ourselves, in points, with y growing downwards.
#pragma once

#include "compiler/Diagnostic.h"

// NOLINTBEGIN(readability-identifier-naming): the names are Graphviz's.
struct Agraph_s;
struct Agnode_s;
struct GVC_s;
// NOLINTEND(readability-identifier-naming)

namespace schedc {

enum class PictureFormat : uint8_t { Dot, Svg, Png, Pdf };

struct Point {
  double x;
  double y;
};

struct Box {
  double left;
  double top;
  double width;
  double height;

  Point centre() const { return {left + width / 2, top + height / 2}; }
};

class Canvas {
public:
  using Node = Agnode_s *;
  using Attributes = std::vector<std::pair<const char *, std::string>>;
  enum class Align : uint8_t { Left, Centre, Right };

  /// What a picture may take by default, beside its margins. It suits a screen, and a sheet of
  /// paper on its side.
  static constexpr double pageWidth = 960;
  static constexpr const char *quietColour = "#6b6b6b";
  static constexpr const char *markColour = "#d7191c";

  explicit Canvas(llvm::StringRef name);
  ~Canvas();
  Canvas(const Canvas &) = delete;
  Canvas &operator=(const Canvas &) = delete;

  /// Makes a label or a tooltip that shows `userText` as it is.
  static std::string escape(llvm::StringRef userText);
  /// Roughly, in points.
  static double widthOf(llvm::StringRef words, double fontSize);

  /// Later shapes lie on top. A `name` that is empty or taken gets a number added.
  Node addBox(std::string name, Box box, const Attributes &attributes);
  void addFill(Box box, const std::string &colour);
  void addText(Point anchor, Align align, llvm::StringRef words, double fontSize,
               const Attributes &attributes = {});
  /// Both wrap within `width` from the left edge, and return the y below their last line.
  double addTitle(llvm::StringRef words, double width);
  double addParagraph(double top, llvm::StringRef words, double width);
  /// A straight arrow between the two nodes' borders.
  void addArrow(Node from, Node to, const Attributes &attributes);
  /// An arrow that leaves at `start`, bulges by `rise` and lands at `end`.
  void addArc(Node from, Node to, Point start, Point end, double rise, Attributes attributes);

  llvm::Error write(PictureFormat format, llvm::raw_ostream &out);

private:
  double addLines(double top, llvm::StringRef words, double width, double fontSize,
                  const Attributes &attributes);

  GVC_s *context;
  Agraph_s *graph;
  int unnamed = 0;
  Point extent = {0, 0};
};

} // namespace schedc
