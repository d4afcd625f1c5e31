#include "simulator/views/ViewOptions.h"

#include "compiler/formats/Numbers.h"

namespace schedc {

llvm::Expected<Interval> readWindow(llvm::StringRef name, llvm::StringRef word) {
  return attempt([&] {
    if (!word.contains(".."))
      abandon({Code::Usage, text("{0}: expected a start and an end, as in 2..3.5, found {1}", name,
                                 quote(word))});
    const auto [start, end] = word.split("..");
    const Interval window = {start.empty() ? allTime.start : orAbandon(readAmount(name, start)),
                             end.empty() ? allTime.end : orAbandon(readAmount(name, end))};
    if (window.length() <= 0)
      abandon({Code::Usage, text("{0}: {1} must end after it starts", name, quote(word))});
    return window;
  });
}

} // namespace schedc
