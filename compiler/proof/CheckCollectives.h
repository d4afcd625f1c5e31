// Checks where a program gathers, releases and reduces each stage.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// What a program does about the replicas of its stages.
struct Collectives {
  /// Each stage's gradients are reduced, once, after its last B or W.
  bool reduce = false;
  /// Each stage computes only between a gather and a release.
  bool shard = false;

  bool operator==(const Collectives &) const = default;
};

inline Collectives collectivesOf(const Program &program) {
  return {.reduce = program.has(Op::Reduce),
          .shard = program.has(Op::Gather) || program.has(Op::Release)};
}

/// The first few places where `program` breaks the rules that `expected` turns on. They are
/// errors in a program of ours, and warnings in a PyTorch CSV. Requires `checkOwnership`.
std::vector<Diagnostic> checkCollectives(const Program &program, Collectives expected);

} // namespace schedc
