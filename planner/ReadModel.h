// Reads a model from a Hugging Face `config.json`.
#pragma once

#include "compiler/Diagnostic.h"
#include "planner/Model.h"

namespace schedc::planner {

/// Refuses a `model_type` that it does not know, and a file that leaves out a size.
llvm::Expected<Model> readModel(const SourcePtr &file);

/// `path` is a `config.json`, or a folder that holds one.
llvm::Expected<Model> loadModel(llvm::StringRef path);

} // namespace schedc::planner
