// The shape of a transformer, read from a Hugging Face `config.json`.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc::planner {

struct Model {
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int keyValueHeads = 0;
  int headWidth = 0;
  int vocabulary = 0;
  /// The width of the MLP that every token passes through. With experts it may be 0.
  int mlpWidth = 0;
  /// 0 for a dense model.
  int experts = 0;
  int expertsPerToken = 0;
  int expertWidth = 0;
  /// How many tokens back attention looks, or 0 for all.
  int window = 0;
  /// Rows of learned position embeddings.
  int positions = 0;
  /// Its MLPs have three matrices, as SwiGLU does, and not two.
  bool isGated = true;
  bool hasDropout = false;
  /// The head uses the embedding's table.
  bool isTied = false;

  bool operator==(const Model &) const = default;
  /// Of matrices and tables. Norms and biases are too few to matter.
  double parameters() const;
};

/// Refuses a `model_type` that it does not know, and a file that leaves out a size.
llvm::Expected<Model> readModel(const SourcePtr &file);

/// `path` is a `config.json`, or a folder that holds one.
llvm::Expected<Model> loadModel(llvm::StringRef path);

} // namespace schedc::planner
