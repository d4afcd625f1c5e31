// Tuning problems for the benchmark and the tests.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bench {

/// A problem that a peer has solved.
struct ReferenceCase {
  std::string name;
  /// Where the case is from, and the peer's scheduler: "paper zbv".
  std::string family;
  TuningProblem problem;
  double peerMakespan = 0;
  /// Zero if the case brings none.
  double lowerBound = 0;
};

/// Reads the `cases.json`, `offload.json` or `ragged.json` of the outside data.
llvm::Expected<std::vector<ReferenceCase>> loadReferenceCases(llvm::StringRef path);

struct Variety {
  int mostRanks = 8;
  int mostChunks = 2;
  int mostMicrobatches = 24;
  bool hasMessages = false;
  /// Overlap, zero costs, a B that is dearer than its halves, an I that takes memory, and the like.
  bool hasOddities = false;
};

/// Unequal stages under any placement, with a limit that one microbatch's activations fit.
TuningProblem randomProblem(uint64_t seed, const Variety &variety);

/// These have no peer's result or bound yet.
std::vector<ReferenceCase> randomCases();
/// 64 ranks, 512 microbatches and 2 chunks, with stages that differ by up to a tenth.
std::vector<ReferenceCase> largeCases();

} // namespace schedc::bench
