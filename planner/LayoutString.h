// Reads Megatron-LM's layout strings, such as "Et*3|(tt|)*29,m|L".
#pragma once

#include "planner/Split.h"

namespace schedc::planner {

inline constexpr int mostPredictionLayers = 64;

struct LayoutString {
  Split split;
  int predictionLayers = 0;
};

/// Whether `word` is meant as one, rather than as a list of numbers or a name.
bool isLayoutString(llvm::StringRef word);

/// `E` is the embedding, `t` a layer, `m` a prediction layer, `L` the head with its loss, and `|`
/// ends a stage. `*N` repeats one of those or a group in parentheses, and commas mean nothing.
llvm::Expected<LayoutString> parseLayoutString(llvm::StringRef layout, Warnings &warnings);

} // namespace schedc::planner
