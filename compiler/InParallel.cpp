#include "compiler/InParallel.h"

#include <future>
#include <latch>
#include <mutex>
#include <thread>

namespace schedc {
namespace {

/// Throws unless that much can be allocated.
void probeHeap(size_t bytes) {
  void *volatile block = ::operator new(bytes); // Or the compiler would drop both calls.
  ::operator delete(block);
}

} // namespace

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
    // jemalloc crashes if a thread's first allocation finds no room for that thread's cache. So
    // each makes its first while the room is known to be there.
    constexpr size_t roomForCache = size_t{1} << 20;
    for (int number = 0; number < count; ++number) {
      probeHeap(roomForCache);
      std::promise<void> start;
      const std::future<void> hasStarted = start.get_future();
      threads.emplace_back([&, number, start = std::move(start)]() mutable {
        probeHeap(1);
        start.set_value();
        work([&] { body(number); });
      });
      hasStarted.wait();
    }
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
