#include "compiler/InParallel.h"

#include <latch>
#include <mutex>
#include <thread>

namespace schedc {

llvm::Error inParallel(int count, llvm::function_ref<void(int)> body,
                       llvm::function_ref<void()> meanwhile) {
  std::latch gate(1);
  std::vector<std::jthread> threads;
  std::mutex mutex;
  std::exception_ptr first;
  const auto work = [&](llvm::function_ref<void()> call) {
    gate.wait();
    try {
      if (std::ssize(threads) == count)
        call();
    } catch (...) {
      const std::lock_guard lock(mutex);
      first = first ? first : std::current_exception();
    }
  };

  threads.reserve(count);
  try {
    for (int number = 0; number < count; ++number)
      threads.emplace_back([&, number] { work([&] { body(number); }); });
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): it is refused below.
  }
  gate.count_down();
  work(meanwhile);
  for (std::jthread &thread : threads)
    thread.join();

  if (first)
    std::rethrow_exception(first);
  if (std::ssize(threads) < count)
    return refuse({Code::Limit, text("cannot start {0}: the system has room for {1}",
                                     counted(count, "more thread"), threads.size())});
  return llvm::Error::success();
}

} // namespace schedc
