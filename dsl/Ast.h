// A parsed `.sched` file, with every name resolved.
//
// Nothing can recurse, so each variable and parameter has one fixed cell in a single array.
#pragma once

#include "compiler/Schedule.h"

#include "llvm/ADT/SmallVector.h"

#include <deque>
#include <variant>

namespace schedc::dsl {

/// An index into the evaluator's array of values.
using Variable = int;

/// The given names come first in that array.
enum Given : uint8_t { Ranks, Microbatches, Chunks, Stages, GivenCount };

struct Expr {
  enum class Kind : uint8_t {
    Literal,
    Read,
    Call,
    Negate,
    Not,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    And,
    Or,
    Min,
    Max,
    Gcd,
    Conditional,
  };

  Kind kind = Kind::Literal;
  uint32_t offset = 0;
  /// How deep its evaluation goes, called bodies included.
  int depth = 1;
  /// A literal's value, the variable read, or a call's first parameter.
  int64_t value = 0;
  /// A call has its arguments, then the body.
  llvm::SmallVector<const Expr *, 3> operands = {};
};

struct Statement;
using Block = std::vector<Statement>;

/// `let`, and `param` if it has a name for `-D` to find it by.
struct Let {
  Variable variable;
  const Expr *value;
  llvm::StringRef paramName;
};

struct Require {
  const Expr *condition;
  std::string message;
};

struct Pad {
  const Expr *count;
};

/// `stage S on R`. The range is null without `takes`.
struct StageStatement {
  const Expr *stage;
  const Expr *rank;
  const Expr *begin = nullptr;
  const Expr *end = nullptr;
};

struct EdgeStatement {
  const Expr *from;
  const Expr *to;
};

struct SlicesStatement {
  const Expr *count;
};

struct RankBlock {
  Variable rank;
  Block body;
};

/// `for`, and `repeat`, which counts from 0 in a variable with no name.
struct Loop {
  Variable counter;
  const Expr *begin;
  const Expr *end;
  Block body;
};

struct If {
  const Expr *condition;
  Block whenTrue;
  Block whenFalse;
};

struct Phase {
  uint16_t name;
  Block body;
};

/// The chunk and the microbatch are null where they were left out.
struct ActionExpr {
  Pass pass;
  uint32_t offset;
  const Expr *chunk = nullptr;
  const Expr *microbatch = nullptr;
};

struct CellStatement {
  /// Null without `at`.
  const Expr *time = nullptr;
  llvm::SmallVector<ActionExpr, 2> actions;
};

struct Statement {
  uint32_t offset;
  std::variant<Let, Require, Pad, StageStatement, EdgeStatement, SlicesStatement, RankBlock, Loop,
               If, Phase, CellStatement>
      form;
};

struct Script {
  Script() = default;
  /// A copy would point into the original's `expressions`.
  Script(Script &&) noexcept = default;

  Provenance provenance;
  int version = 1;
  /// Nothing if the file declares its stages.
  std::optional<Placement> placement = Placement::Linear;
  /// Where the file says `squeeze`, if it does.
  Location squeeze;
  Block statements;
  int variableCount = GivenCount;
  std::vector<llvm::StringRef> paramNames;
  std::deque<Expr> expressions;
};

} // namespace schedc::dsl
