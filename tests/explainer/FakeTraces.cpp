#include "tests/explainer/FakeTraces.h"

#include "compiler/timing/RunEagerly.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

namespace schedc::test {
namespace {

using llvm::json::Array;
using llvm::json::Object;

/// What a call on the host takes.
constexpr double instant = 1e-4;
constexpr int mainThread = 1;
constexpr int engineThread = 2;
constexpr int glooThread = 3;
constexpr int computeStream = 7;
constexpr int ncclStream = 20;

class FakeRank {
public:
  FakeRank(const FakeJob &job, int rank) : job(job), rank(rank) {}

  /// When the host is free, and when the compute is.
  double host = 0;
  double free = 0;
  Array events;

  void add(llvm::StringRef category, const std::string &name, Interval time,
           int thread = mainThread) {
    events.push_back(Object{{"ph", "X"},
                            {"cat", category},
                            {"name", name},
                            {"pid", 99},
                            {"tid", thread},
                            {"ts", 5e12 + (1e3 * (time.start + (rank * job.clockSkew)))},
                            {"dur", 1e3 * time.length()},
                            {"args", Object{{"correlation", launches}}}});
  }

  void call(const std::string &name) {
    add("cpu_op", name, {host, host + instant});
    host += 2 * instant;
  }

  /// Runs `body`, and puts a range around it unless `name` is empty.
  template <typename Body>
  void within(llvm::StringRef category, const std::string &name, int thread, Body body) {
    const double start = std::exchange(host, host + instant);
    body();
    if (!name.empty())
      add(category, name, {start, host}, thread);
    host += instant;
  }

  void compute(double length, int thread) {
    within("cpu_op", "aten::mm", thread, [&] {
      if (job.onDevice)
        launch("gemm", computeStream, std::max(free, host + instant) + length);
      else
        free = host += length;
    });
  }

  /// The compute goes on at `end` at the earliest.
  void await(const std::string &what, double postedAt, double end) {
    const bool isTransfer = what == "recv";
    if (job.onDevice)
      return launch(what != "all_reduce" ? "ncclDevKernel_SendRecv(args)"
                                         : "ncclDevKernel_AllReduce_Sum(args)",
                    ncclStream, std::max({end, free, host + instant}));
    free = host = std::max(host, end);
    add("user_annotation", "gloo:" + what, {postedAt, host}, isTransfer ? mainThread : glooThread);
    host += instant;
  }

private:
  void launch(const std::string &kernel, int stream, double end) {
    ++launches;
    add("cuda_runtime", "cudaLaunchKernel", {host, host + (instant / 2)});
    host += instant;
    add("kernel", kernel, {std::max(free, host), end}, stream);
    free = end;
  }

  const FakeJob &job;
  const int rank;
  int launches = 0;
};

class FakeRun {
public:
  explicit FakeRun(const FakeJob &job)
      : job(job), source(sourceNamed(job.schedule, {job.ranks, job.microbatches})),
        shape(source.shape()) {
    for (int rank = 0; rank < job.ranks; ++rank)
      ranks.emplace_back(job, rank);
    for (int step = 0; step < job.steps; ++step)
      runStep(step);
  }

  std::vector<FakeRank> ranks;

private:
  void runSchedule(const SoundSchedule &schedule) {
    runEagerly(
        schedule, Costs(shape.stages()), {},
        [&](int rank, Cell cell, Interval) { runCell(rank, cell); },
        [](const Step &, Message, Interval) {});
  }

  bool runs(Action action) const { return !isEvaluating || action.pass == Pass::Forward; }

  void runStep(int number) {
    const double start = ranks.front().host;
    for (FakeRank &rank : ranks) {
      rank.host = start + job.loading;
      rank.call("aten::tensor_split");
    }
    runSchedule(source.schedule());
    for (FakeRank &rank : ranks)
      rank.within("user_annotation", "Optimizer.step#SGD.step", mainThread, [&] {
        rank.compute(job.optimizer + (&rank == ranks.data() ? job.firstOptimizer : 0), mainThread);
      });
    if (job.evaluates) {
      // PyTorch walks the whole schedule, and so labels backwards that do nothing.
      isEvaluating = true;
      runSchedule(source.schedule());
      isEvaluating = false;
    }
    double end = 0;
    for (const FakeRank &rank : ranks)
      end = std::max({end, rank.free, rank.host});
    for (FakeRank &rank : ranks) {
      if (job.marksSteps)
        rank.add("user_annotation", text("ProfilerStep#{0}", number), {start, end});
      rank.host = end + instant;
    }
  }

  std::string labelOf(Cell cell) const {
    const Action first = cell.front().action;
    if (job.schedule == "gpipe")
      return text("{0} {1}", first.pass == Pass::Forward ? "Forward" : "Backward",
                  first.microbatch);
    if (cell.size() == 2)
      return text("PP:({0};{1})OVERLAP_F_B", first.str(), cell.back().action.str());
    return job.schedule == "1f1b" ? "" : "PP:" + first.str();
  }

  void runCell(int number, Cell cell) {
    FakeRank &rank = ranks[number];
    if (number == 1 && job.hostDelay > 0)
      rank.host = std::max(rank.host, rank.free) + job.hostDelay;
    const bool labelsTransfers = llvm::StringRef(labelOf(cell)).starts_with("PP:");
    const auto post = [&](Op op) {
      const auto postOne = [&](Message message) {
        const std::string label = "PP:" + Instruction::transfer(op, message).name();
        rank.within("user_annotation", labelsTransfers ? label : "", mainThread, [&] {
          for (int tensor = 0; tensor < job.tensors; ++tensor)
            rank.call(op == Op::Send ? "c10d::send" : "c10d::recv_");
        });
        if (op == Op::Send)
          sentAt[message] = std::max(rank.host, rank.free);
      };
      for (const Step &step : cell)
        if (runs(step.action))
          op == Op::Send ? shape.forEachSent(step.action, postOne)
                         : shape.forEachReceived(step.action, postOne);
    };
    if (labelsTransfers)
      post(Op::Receive);
    rank.within("user_annotation", labelOf(cell), mainThread, [&] {
      if (!labelsTransfers)
        post(Op::Receive);
      for (const Step &step : cell)
        if (runs(step.action))
          runAction(number, step.action);
      if (!labelsTransfers)
        post(Op::Send);
    });
    if (labelsTransfers)
      post(Op::Send);
    if (job.schedule == "gpipe") // It does so outside the label.
      runLoss(rank, cell.front().action);
  }

  void runLoss(FakeRank &rank, Action action) const {
    if (action.pass == Pass::Forward && shape.hasLoss(action.stage) && job.loss > 0)
      rank.compute(job.loss, mainThread);
  }

  void runForward(int number, Action action, double length) {
    FakeRank &rank = ranks[number];
    rank.compute(length + (number == 1 && action.microbatch == 3 ? job.pause : 0), mainThread);
    if (action.stage == 1 && job.closingCollective > 0) {
      rank.call("c10d::allreduce_");
      rank.await("all_reduce", rank.host, rank.free + job.closingCollective);
    }
    if (job.schedule != "gpipe")
      runLoss(rank, action);
  }

  void runAction(int number, Action action) {
    FakeRank &rank = ranks[number];
    if (action.stage == 1 && action.pass == Pass::Forward && job.unpacking > 0)
      rank.compute(job.unpacking, mainThread);
    shape.forEachReceived(action, [&](Message message) {
      rank.await("recv", rank.host - instant, sentAt[message] + job.latency);
    });
    constexpr std::array timesForward = {1.0, 2.0, 1.5, 0.5}; // In the order of `Pass`.
    const double length = job.forward[action.stage % job.forward.size()] *
                          timesForward[static_cast<size_t>(action.pass)];
    if (action.pass == Pass::Forward)
      return runForward(number, action, length);
    const int thread = job.onDevice ? engineThread : mainThread;
    rank.within("cpu_op", "autograd::engine::evaluate_function: MmBackward0", thread, [&] {
      rank.compute(length / 2, thread);
      if (number == 1 && job.isAllToAll && job.onDevice) {
        rank.within("cpu_op", "c10d::alltoall_base_", thread,
                    [&] { rank.await("all_to_all", rank.host, rank.free + job.collective); });
      } else if (number == 1 && job.collective > 0) {
        rank.within("cpu_op", "c10d::allreduce_", thread, [] {});
        rank.await("all_reduce", rank.host, rank.free + job.collective);
      }
      rank.compute(length / 2, thread);
    });
  }

  const FakeJob &job;
  const Source source;
  const Shape &shape;
  MessageTable<double> sentAt{shape, 0};
  bool isEvaluating = false;
};

} // namespace

std::vector<std::string> writeTraces(const FakeJob &job, const ScratchFolder &folder) {
  std::vector<int> world;
  std::vector<int> pipeline;
  for (int rank = 0; rank < job.ranks * job.pipelines; ++rank) {
    world.push_back(rank);
    if (rank % job.pipelines == job.pipeline)
      pipeline.push_back(rank);
  }
  FakeRun run(job);
  std::vector<std::string> paths;
  for (const auto &[rank, number] : llvm::zip(run.ranks, pipeline)) {
    const Array groups{Object{{"ranks", world}}, Object{{"ranks", pipeline}}};
    const llvm::json::Value trace =
        Object{{"schemaVersion", 1},
               {"distributedInfo", Object{{"backend", job.onDevice ? "nccl" : "gloo"},
                                          {"rank", number},
                                          {"pg_config", Array(groups)}}},
               {"host_name", job.clockSkew == 0 ? "host" : text("host-{0}", number)},
               {"traceEvents", std::move(rank.events)}};
    paths.push_back(folder.write(text("rank-{0}.json", number), text("{0}", trace)));
  }
  return paths;
}

} // namespace schedc::test
