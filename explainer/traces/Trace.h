// What `explain` keeps of a trace file: the few kinds of event that show a pipeline at work.
#pragma once

#include "compiler/Program.h"
#include "compiler/timing/Lanes.h"

#include <deque>

namespace schedc {

namespace limits {
/// Of one file. They take 32 bytes each, so this bounds the memory of reading it.
inline constexpr int64_t traceEvents = 50'000'000;
} // namespace limits

/// Some traces have whole microseconds.
inline constexpr double traceRounding = 1e-6;

/// A call of one of PyTorch's operators on the host, at any depth.
struct Operator {
  enum class Kind : uint8_t {
    Compute,
    /// The autograd engine runs a node of the backward.
    Autograd,
    /// These two only post a transfer.
    Send,
    Receive,
    /// It starts a collective, or waits for one.
    Collective,
    /// It only detaches a tensor or allocates one, as a schedule does between actions.
    Bookkeeping,
    /// A batch is cut into microbatches.
    SplitBatch,
  };

  Interval time;
  Kind kind;
  int thread;

  bool isTransfer() const { return kind == Kind::Send || kind == Kind::Receive; }
};

/// A range that names instructions: "PP:2F5", "PP:(0F7;3B2)OVERLAP_F_B" or "Backward 3".
struct Label {
  Interval time;
  /// Two for an overlapped cell. "Forward 3" and "Backward 3" leave the stage `none`.
  llvm::SmallVector<Instruction, 1> parts;
  /// Only in the traces that schedc writes, which hold all ranks.
  int rank = none;
};

/// The range of a "ProfilerStep#N".
struct StepMark {
  Interval time;
  int number;
};

/// What a kernel does, or what a rank waits for.
enum class SpanKind : uint8_t { Work, Transfer, Collective, Host };

struct Span {
  Interval time;
  SpanKind activity;
};

/// A kernel, or a copy on the device.
struct Kernel {
  Interval time;
  /// When the host had launched it, or minus infinity if that was before the trace began.
  double launchedAt;
  SpanKind activity;
  int stream;
};

/// Times are seconds since `origin`, and each list is in the order of its starts.
struct Trace {
  std::string path;
  /// By the clock of `host`, in seconds.
  double origin = 0;
  std::string host;
  bool usesNccl = false;
  std::optional<int> rank;
  /// The global ranks of each process group that this rank is in.
  std::vector<std::vector<int>> groups;

  /// It was written by schedc, and not by torch.profiler.
  bool isOwn = false;
  bool isSimulated = false;

  std::deque<Operator> operators;
  std::vector<Label> labels;
  std::vector<StepMark> marks;
  std::vector<Interval> optimizerSteps;
  /// A transfer or a collective over Gloo, from its posting. A transfer's ends when the host's wait
  /// for it returns, and a collective's when it is done.
  std::vector<Span> glooWork;
  /// When each receive among those ended.
  std::vector<double> arrivals;
  /// Where schedc's runtime waits on the host for an action's inputs.
  std::vector<Interval> inputWaits;
  std::deque<Kernel> kernels;
  /// Calls of CUDA that held the host for long, such as a synchronization.
  std::vector<Interval> blockingCalls;
};

/// Streams a file, plain or gzipped. Gives nothing if it is no trace at all, as a program file.
llvm::Expected<std::optional<Trace>> readTrace(llvm::StringRef path);

/// The elements of `events` that start within `window`, without its end. They are in the order of
/// their starts.
template <typename Events> auto startingIn(const Events &events, Interval window) {
  const auto from = [&](double time) {
    return std::ranges::lower_bound(events, time, {},
                                    [](const auto &event) { return event.time.start; });
  };
  return std::ranges::subrange(from(window.start), from(std::max(window.start, window.end)));
}

inline bool callsAny(const Trace &trace, Operator::Kind kind, Interval window) {
  const auto calls = startingIn(trace.operators, window);
  return std::ranges::find(calls, kind, &Operator::kind) != calls.end();
}

/// `intervals` are in order, and do not overlap.
inline bool isWithinAny(llvm::ArrayRef<Interval> intervals, double time) {
  const Interval *after = std::ranges::upper_bound(intervals, time, {}, &Interval::start);
  return after != intervals.begin() && std::prev(after)->end >= time;
}

} // namespace schedc
