#include "explainer/traces/TraceBuilder.h"

#include "compiler/Costs.h"
#include "compiler/Limits.h"
#include "compiler/ProfilerNames.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

using llvm::StringRef;

constexpr double microsecond = 1e-6;
/// Launching a kernel takes about a tenth of this.
constexpr double shortestBlockingCall = 50 * microsecond;

std::optional<int> takeNumber(StringRef &rest, int64_t limit) {
  uint32_t value = 0;
  if (rest.consumeInteger(10, value) || value >= limit)
    return std::nullopt;
  return static_cast<int>(value);
}

/// The reverse of `Instruction::name`.
std::optional<Instruction> instructionNamed(StringRef name) {
  const std::optional<int> stage = takeNumber(name, limits::stages);
  const StringRef kind = name.take_until(llvm::isDigit);
  name = name.drop_front(kind.size());
  std::optional<Instruction> instruction = instructionOfKind(kind);
  if (!stage || !instruction)
    return std::nullopt;
  const std::optional<int> microbatch =
      instruction->hasMicrobatch() ? takeNumber(name, limits::actions) : 0;
  if (!microbatch)
    return std::nullopt;
  instruction->step.action = {*stage, instruction->action().pass, *microbatch};
  if (instruction->isTransfer() && (name.consume_front("_TO_") || name.consume_front("_FROM_"))) {
    const std::optional<int> peer = takeNumber(name, limits::stages);
    if (!peer || !instruction->setPeerStage(*peer))
      return std::nullopt;
  }
  return name.empty() ? instruction : std::nullopt;
}

/// Empty if `name` is no label, or that of a wait.
llvm::SmallVector<Instruction, 1> partsOfLabel(StringRef name) {
  if (const bool isForward = name.consume_front("Forward ");
      isForward || name.consume_front("Backward ")) {
    const std::optional<int> microbatch = takeNumber(name, limits::actions);
    if (!microbatch || !name.empty())
      return {};
    return {{Op::Compute, {{none, isForward ? Pass::Forward : Pass::Backward, *microbatch}}}};
  }
  if (!name.consume_front(profilerPrefix))
    return {};
  if (name.consume_front("(") && name.consume_back(")OVERLAP_F_B")) {
    const auto [first, second] = name.split(';');
    const std::optional<Instruction> one = instructionNamed(first);
    const std::optional<Instruction> other = instructionNamed(second);
    if (one && other && one->canOverlapWith(*other))
      return {*one, *other};
  } else if (const std::optional<Instruction> instruction = instructionNamed(name)) {
    return {*instruction};
  }
  return {};
}

Operator::Kind kindOfOperator(StringRef name) {
  using enum Operator::Kind;
  if (name.starts_with("autograd::engine::evaluate_function"))
    return Autograd;
  if (name == "c10d::send")
    return Send;
  if (name.starts_with("c10d::recv"))
    return Receive;
  if (name.starts_with("c10d::") || name.starts_with("_c10d_functional::") ||
      name == "record_param_comms")
    return Collective;
  if (name.starts_with("aten::detach") || name.starts_with("detach") ||
      name.starts_with("aten::empty"))
    return Bookkeeping;
  return name == "aten::tensor_split" ? SplitBatch : Compute;
}

SpanKind activityOfKernel(StringRef name) {
  if (!name.starts_with("nccl"))
    return SpanKind::Work;
  return name.contains("SendRecv") ? SpanKind::Transfer : SpanKind::Collective;
}

/// Of two that start together, the one that holds the other comes first.
template <typename Events> void sortByStart(Events &events) {
  std::ranges::sort(events, {},
                    [](const auto &event) { return std::pair(event.time.start, -event.time.end); });
}

} // namespace

void RawEvent::clear() {
  for (std::string *member : {&type, &category, &name, &process, &thread})
    member->clear();
  start = length = std::nullopt;
  correlation = none;
}

void TraceBuilder::add(const RawEvent &event) {
  if (event.type != "X" || !event.start || !event.length || *event.length < 0)
    return;
  firstStart = firstStart.value_or(*event.start);
  const double start = (*event.start - *firstStart) * microsecond;
  const double end = (*event.start - *firstStart + *event.length) * microsecond;
  if (keep(event, {start, end}) && ++kept > limits::traceEvents)
    abandon(pastLimit(limits::traceEvents, "events in " + quote(trace.path))
                .note("record fewer steps: two or three are enough"));
}

bool TraceBuilder::keep(const RawEvent &event, Interval time) {
  const StringRef category = event.category;
  if (category == "cpu_op") {
    trace.operators.push_back({time, kindOfOperator(event.name), numberOf(event.thread)});
    if (StringRef(event.name).starts_with("c10d::alltoall"))
      allToAlls.push_back(time);
    trace.usesNccl |= event.name == "record_param_comms";
  } else if (category == "cuda_runtime" || category == "cuda_driver") {
    launches.emplace_back(event.correlation, time.end);
    if (time.length() >= shortestBlockingCall)
      trace.blockingCalls.push_back(time);
  } else if (category == "kernel" || category == "gpu_memcpy" || category == "gpu_memset") {
    trace.kernels.push_back(
        {time, -Costs::unlimited, activityOfKernel(event.name), numberOf(event.thread)});
    correlations.push_back(event.correlation);
  } else {
    return category == "user_annotation" ? keepAnnotation(event.name, time) : keepOwn(event, time);
  }
  return true;
}

bool TraceBuilder::keepAnnotation(StringRef name, Interval time) {
  // The backend's name does not tell if it is a list, or was left to PyTorch.
  trace.usesNccl |= name.starts_with("nccl:");
  if (name.starts_with("gloo:recv"))
    trace.arrivals.push_back(time.end);

  if (llvm::SmallVector<Instruction, 1> parts = partsOfLabel(name); !parts.empty())
    trace.labels.push_back({time, std::move(parts)});
  else if (int number = 0; name.consume_front("ProfilerStep#") && !name.getAsInteger(10, number))
    trace.marks.push_back({time, number});
  else if (name.starts_with("Optimizer."))
    trace.optimizerSteps.push_back(time);
  else if (name.starts_with("gloo:send") || name.starts_with("gloo:recv"))
    trace.glooWork.push_back({time, SpanKind::Transfer});
  else if (name.starts_with("gloo:"))
    trace.glooWork.push_back({time, SpanKind::Collective});
  else if (name == inputWaitName)
    trace.inputWaits.push_back(time);
  else
    return false;
  return true;
}

/// In schedc's own traces, the category is the kind of an instruction and the process its rank.
bool TraceBuilder::keepOwn(const RawEvent &event, Interval time) {
  if (!instructionOfKind(event.category))
    return false;
  StringRef process = event.process;
  const std::optional<int> rank = takeNumber(process, limits::ranks);
  const std::optional<Instruction> instruction = instructionNamed(event.name);
  if (!rank || !instruction)
    return false;
  trace.isOwn = true;
  trace.labels.push_back({time, {*instruction}, *rank});
  return true;
}

int TraceBuilder::numberOf(StringRef thread) {
  return threads.try_emplace(thread, threads.size()).first->second;
}

void TraceBuilder::findLaunches() {
  std::ranges::sort(launches);
  for (const auto &[kernel, correlation] : llvm::zip(trace.kernels, correlations)) {
    const auto launch =
        std::ranges::lower_bound(launches, correlation, {}, &std::pair<int64_t, double>::first);
    if (correlation != none && launch != launches.end() && launch->first == correlation)
      kernel.launchedAt = launch->second;
  }
}

/// NCCL runs an all-to-all, such as that to a layer's experts, with the kernel of its transfers.
void TraceBuilder::findAllToAlls() {
  std::ranges::sort(allToAlls, {}, &Interval::start);
  for (Kernel &kernel : trace.kernels)
    if (kernel.activity == SpanKind::Transfer && isWithinAny(allToAlls, kernel.launchedAt))
      kernel.activity = SpanKind::Collective;
}

/// Gloo's threads run operators too, which would look like signs that the rank is not waiting.
void TraceBuilder::dropWorkerThreads() {
  llvm::DenseSet<int> drivers;
  for (const Operator &call : trace.operators)
    if (call.kind != Operator::Kind::Compute && call.kind != Operator::Kind::Bookkeeping)
      drivers.insert(call.thread);
  if (!drivers.empty())
    std::erase_if(trace.operators,
                  [&](const Operator &call) { return !drivers.contains(call.thread); });
}

Trace TraceBuilder::finish(double baseSeconds) && {
  trace.origin = baseSeconds + (firstStart.value_or(0) * microsecond);
  findLaunches();
  findAllToAlls();
  dropWorkerThreads();
  // schedc writes a rank's instructions in their order, which ties in time would not give back.
  if (!trace.isOwn)
    sortByStart(trace.labels);
  sortByStart(trace.operators);
  sortByStart(trace.marks);
  sortByStart(trace.glooWork);
  sortByStart(trace.kernels);
  std::ranges::sort(trace.arrivals);
  for (std::vector<Interval> *list :
       {&trace.optimizerSteps, &trace.inputWaits, &trace.blockingCalls})
    std::ranges::sort(*list, {}, &Interval::start);
  return std::move(trace);
}

} // namespace schedc
