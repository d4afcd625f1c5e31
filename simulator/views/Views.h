// Which view goes into which kind of file. A new view is one entry of `views`.
#pragma once

#include "simulator/views/Canvas.h"
#include "simulator/views/Scene.h"

namespace schedc {

enum class Subject : uint8_t { Timeline, TwoTimelines, Dependencies };

using View = llvm::Error (*)(const Scene &, llvm::raw_ostream &);

/// By the extension of `path`. Refuses with `usage` one that no view of `subject` has.
llvm::Expected<View> viewFor(llvm::StringRef path, Subject subject);

/// Nothing if `path` is not for one of the views that Graphviz draws.
std::optional<PictureFormat> pictureFormatOf(llvm::StringRef path);

} // namespace schedc
