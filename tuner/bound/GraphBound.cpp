#include "tuner/bound/GraphBound.h"

#include "compiler/Needs.h"
#include "tuner/bound/Eased.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>

namespace schedc::bound {
namespace {

/// Work for one lane, which cannot start before `head`, and which `tail` must follow.
struct Job {
  double head;
  double time;
  double tail;
};

/// Jackson's rule: if jobs could be interrupted, always running the longest tail would be best.
double leastFinishOf(std::vector<Job> jobs) {
  std::ranges::sort(jobs, {}, &Job::head);
  const auto hasShorterTail = [](const Job &one, const Job &other) {
    return one.tail < other.tail;
  };
  std::priority_queue<Job, std::vector<Job>, decltype(hasShorterTail)> ready;
  double now = 0;
  double finish = 0;
  const auto workUntil = [&](double end) {
    while (!ready.empty() && now < end) {
      Job job = ready.top();
      ready.pop();
      if (now + job.time <= end) {
        now += job.time;
        finish = std::max(finish, now + job.tail);
      } else {
        job.time -= end - std::exchange(now, end);
        ready.push(job);
      }
    }
    now = end;
  };
  for (const Job &job : jobs) {
    workUntil(job.head);
    ready.push(job);
  }
  workUntil(Costs::unlimited);
  return finish;
}

/// Evicting one activation saves so much memory x time at most, for so much time on a lane.
struct Saving {
  double area;
  double time;
};

/// The most that `savings`, the best for their time first, can save within `time`.
double mostSavedWithin(llvm::ArrayRef<Saving> savings, double time) {
  double area = 0;
  for (const Saving &saving : savings) {
    if (saving.time > time)
      return area + saving.area * time / saving.time;
    area += saving.area;
    time -= saving.time;
  }
  return area;
}

/// What one rank has to do.
struct Load {
  std::vector<Job> compute;
  std::vector<Job> transfers;
  double work = 0;
  /// The longest that one microbatch keeps it from finishing.
  double longestStay = 0;
  double largestActivation = 0;
  /// The memory x time of its activations, if none is evicted.
  double area = 0;
  std::vector<Saving> byRecomputing;
  std::vector<Saving> byOffloading;

  /// Little's law: the least time from its first start to its last end in which the area fits.
  double leastSpan(double room) {
    for (std::vector<Saving> *savings : {&byRecomputing, &byOffloading})
      std::ranges::sort(*savings, {}, [](const Saving &one) { return one.time / one.area; });
    double tooShort = work;
    double enough = room > 0 ? area / room : 0;
    constexpr int halvings = 48;
    for (int count = 0; count < halvings && tooShort < enough; ++count) {
      const double span = (tooShort + enough) / 2;
      const double saved =
          mostSavedWithin(byRecomputing, span - work) + mostSavedWithin(byOffloading, span);
      (area - saved <= room * span ? enough : tooShort) = span;
    }
    return std::max(tooShort, longestStay);
  }
};

class GraphBound {
public:
  explicit GraphBound(const TuningProblem &real)
      : problem(eased(real)), shape(problem.shape), costs(problem.costs), heads(shape, 0),
        tails(shape, 0), stays(shape, 0), loads(shape.ranks) {
    for (int stage = 0; stage < shape.stages(); ++stage)
      for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch)
        actions.emplace_back(stage, Pass::Forward, microbatch);
    for (int forward = static_cast<int>(actions.size()) - 1; forward >= 0; --forward)
      for (const Pass pass : {Pass::Input, Pass::Weight})
        actions.push_back(actions[forward].as(pass));
    findHeadsAndTails();
    for (const Action action : actions)
      addToLoad(action);
  }

  double run() {
    double bound = 0;
    for (auto &&[load, room] : llvm::zip(loads, problem.roomByRank())) {
      if (!meets(load.largestActivation + (problem.memoryLimit - room), problem.memoryLimit) &&
          room != Costs::unlimited)
        return Costs::unlimited;
      // A little more room than `fitsWithin` forgives.
      const double span = load.leastSpan(room + problem.memoryLimit * 1e-11);
      bound = std::max(bound, span);
      if (problem.objective == Objective::Makespan && !load.compute.empty())
        bound = std::max({bound,
                          std::ranges::min(load.compute, {}, &Job::head).head + span +
                              std::ranges::min(load.compute, {}, &Job::tail).tail,
                          leastFinishOf(load.compute), leastFinishOf(load.transfers)});
    }
    return bound;
  }

private:
  /// Calls `visit` with each action that must end before `action` starts, and how long before.
  template <typename Visit> void forEachPredecessor(Action action, Visit visit) const {
    forEachNeed(
        shape, action, [](Action) { return false; },
        [&](Action need) {
          visit(need.pass == Pass::Backward ? need.as(Pass::Input) : need,
                need.stage == action.stage ? 0 : problem.delayOf({need, action}));
        });
  }

  void findHeadsAndTails() {
    for (const Action action : actions)
      forEachPredecessor(action, [&](Action earlier, double gap) {
        heads[action] = std::max(heads[action], heads[earlier] + costs.timeOf(earlier) + gap);
      });
    for (const Action action : llvm::reverse(actions))
      forEachPredecessor(action, [&](Action earlier, double gap) {
        tails[earlier] = std::max(tails[earlier], gap + costs.timeOf(action) + tails[action]);
      });
  }

  void addToLoad(Action action) {
    if (action.pass == Pass::Weight && problem.wholeBackward)
      return;
    Load &load = loads[shape.rankOf(action)];
    const double time = costs.timeOf(action);
    load.compute.push_back({heads[action], time, tails[action]});
    load.work += time;
    shape.forEachSent(action, [&](Message message) {
      const Action consumer = message.consumer.as(action.pass);
      const Job job{heads[action] + time, problem.transferTimeOf(message),
                    costs.latency + costs.timeOf(consumer) + tails[consumer]};
      if (job.time > 0)
        for (const Action end : {action, consumer})
          loads[shape.rankOf(end)].transfers.push_back(job);
    });
    if (action.pass == Pass::Input)
      addActivation(action, load);
  }

  /// It stays from the start of its F, through all later stages and back, to the end of its I.
  void addActivation(Action input, Load &load) {
    const auto timeOf = [&](Pass pass) { return costs.timeOf(input.as(pass)); };
    double away = 0;
    shape.forEachInput(input, [&](Message gradient) {
      away = std::max(away, stays[gradient.producer] + 2 * problem.delayOf(gradient));
    });
    const double stay = stays[input] = timeOf(Pass::Forward) + away + timeOf(Pass::Input);
    const double size = costs.sizeOf(Value::Activation, input);
    load.longestStay = std::max(load.longestStay, stay + timeOf(Pass::Weight));
    load.largestActivation = std::max(load.largestActivation, size);
    load.area += size * stay + costs.sizeOf(Value::Retained, input) * timeOf(Pass::Weight);

    const double dropped = std::max(0.0, size - costs.sizeOf(Value::Checkpoint, input));
    const Saving recomputing{dropped * (timeOf(Pass::Forward) + away - timeOf(Pass::Recompute)),
                             timeOf(Pass::Recompute)};
    const double copies = timeOf(Pass::Offload) + timeOf(Pass::Load);
    const Saving offloading{size * (away - copies), copies};
    if (problem.mayRecompute && recomputing.area > 0)
      load.byRecomputing.push_back(recomputing);
    if (problem.mayOffload && offloading.area > 0)
      load.byOffloading.push_back(offloading);
  }

  const TuningProblem problem;
  const Shape &shape;
  const Costs &costs;
  /// Each after all that it needs.
  std::vector<Action> actions;
  /// The earliest start of each action, and the least time that must follow its end.
  ActionTable<double> heads;
  ActionTable<double> tails;
  /// Under each I.
  ActionTable<double> stays;
  std::vector<Load> loads;
};

} // namespace

double graphBoundOf(const TuningProblem &problem) { return GraphBound(problem).run(); }

} // namespace schedc::bound
