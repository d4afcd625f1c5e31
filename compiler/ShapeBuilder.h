// Makes a Shape from declarations of stages, edges and slices, and holds them to their rules.
#pragma once

#include "compiler/Shape.h"

#include <map>

namespace schedc {

/// The language and the program file both declare through this. Every method abandons with
/// `malformed` on a declaration that breaks a rule, or with `limit`.
class ShapeBuilder {
public:
  /// The microbatches from the first up to the second.
  using Range = std::pair<int64_t, int64_t>;

  /// Without `takes`, the stage takes every microbatch.
  void addStage(int64_t stage, int64_t rank, std::optional<Range> takes, const Location &where);
  void addEdge(int64_t from, int64_t to, const Location &where);
  void setSlices(int64_t count, const Location &where);

  /// How many stages have been declared so far. Copies count once.
  int stages() const { return static_cast<int>(declared.size()); }
  int64_t slices() const { return slicing.count; }

  /// `shape` gives the ranks and the microbatches, and the stages unless they are declared. Errors
  /// with no declaration to point at point at `top`.
  Shape build(Shape shape, const Location &top) const;
  /// The part of `build` that concerns the number of microbatches alone.
  void checkSlicesDivide(int microbatches) const;

private:
  struct StageDeclaration {
    int64_t rank;
    std::optional<Range> takes;
    Location where;
  };
  struct Slicing {
    int64_t count = 1;
    bool isDeclared = false;
    Location where;
  };

  void placeStages(Shape &shape, const Location &top) const;
  std::vector<Copy> copiesFrom(int stage, std::vector<StageDeclaration> declarations,
                               const Shape &shape) const;
  void joinStages(Shape &shape) const;

  std::map<int64_t, std::vector<StageDeclaration>> declared;
  int64_t declarationCount = 0;
  std::map<std::pair<int64_t, int64_t>, Location> edges;
  Slicing slicing;
};

} // namespace schedc
