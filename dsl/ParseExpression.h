// Parses the language's integer expressions.
#pragma once

#include "dsl/Scopes.h"
#include "dsl/TokenStream.h"

namespace schedc::dsl {

/// The result lives in `script`. Abandons on bad input.
const Expr *parseExpression(TokenStream &tokens, const Scopes &scopes, Script &script);

/// Whether `word` is part of the grammar of expressions, and so can name nothing.
bool isReserved(llvm::StringRef word);

} // namespace schedc::dsl
