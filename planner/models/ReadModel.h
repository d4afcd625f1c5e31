// Reads a model from a Hugging Face `config.json`, as the description of its family directs.
#pragma once

#include "compiler/Diagnostic.h"
#include "planner/models/Model.h"

namespace schedc::planner {

/// Without a `family`, the config's `model_type` must name a built-in one.
llvm::Expected<Model> readModel(const SourcePtr &config, const SourcePtr &family = nullptr);

/// `path` is a `config.json`, or a folder that holds one.
llvm::Expected<Model> loadModel(llvm::StringRef path, llvm::StringRef familyPath = {});

} // namespace schedc::planner
