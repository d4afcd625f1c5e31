#include "explainer/Advice.h"

#include "planner/recut/Recutter.h"
#include "tuner/Tune.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc {
namespace {

constexpr double leastShareOfStep = 0.01;
/// The search for a model's best split takes seconds, so only the most promising schedules get one.
constexpr size_t schedulesToSplit = 3;
/// The tuner's passes times the schedule's actions. This many take about a second.
constexpr int64_t tuningWork = 5'000'000;

std::string percent(double share) { return text("{0:P0}", share); }

/// What a trainer can switch to without more ado: a chain, with one copy of each stage, whole
/// sequences, and activations that stay on the device.
bool isPlain(const SoundSchedule &schedule) { return featuresOfVersion2(*schedule).empty(); }

class Adviser {
public:
  /// Abandons.
  explicit Adviser(const Situation &situation)
      : situation(situation), source(*situation.schedule.source), shape(source.shape()),
        costs(situation.costs), now(orAbandon(simulate(source, costs))),
        recutter(orAbandon(planner::Recutter::read(
            shape.slices == 1 ? situation.costsFile : nullptr, costs, situation.memoryLimit))),
        hasLimit(recutter.memoryLimit() != Costs::unlimited),
        limit(hasLimit ? recutter.memoryLimit() : now.peakMemory()) {}

  std::vector<Advice> run() && {
    recutter.model() ? adviseSplit() : adviseEvenCut();
    if (shape.graph.empty() && shape.slices == 1 && !source.schedule().isInference())
      adviseSchedules();
    if (situation.schedule.arguments.microbatches && costs.fits(2 * shape.microbatches))
      adviseMicrobatches();
    if (!source.schedule().isInference())
      adviseTuning();
    adviseOnDelays();
    const double least = leastShareOfStep * situation.step->length();
    llvm::erase_if(advice, [&](const Advice &item) { return item.gain <= least; });
    std::ranges::stable_sort(advice, std::greater(), &Advice::gain);
    return std::move(advice);
  }

private:
  struct Rival {
    NamedSchedule schedule;
    Figures figures;
    std::string split = {};
  };

  std::string command(llvm::StringRef verb, const std::string &sources,
                      const dsl::Arguments &arguments) const {
    std::string line = text("schedc {0} {1}", verb, sources);
    for (const auto &[flag, value] : {std::pair("-p", arguments.ranks),
                                      {"-m", arguments.microbatches},
                                      {"-v", arguments.chunks}})
      if (value)
        line += text(" {0} {1}", flag, *value);
    for (const auto &[name, value] : arguments.params)
      line += text(" -D {0}={1}", name, value);
    return situation.costsPath.empty() ? line : line + " --costs " + shellWord(situation.costsPath);
  }
  std::string ownName() const { return shellWord(situation.schedule.name); }
  std::string ownCommand(llvm::StringRef verb) const {
    return command(verb, ownName(), situation.schedule.arguments);
  }
  std::string givenLimit() const {
    return situation.memoryLimit == Costs::unlimited
               ? ""
               : " --memory-limit " + number(situation.memoryLimit, 17);
  }

  bool fits(const Figures &figures) const { return fitsWithin(figures.peakMemory(), limit); }
  std::string memoryOf(const Figures &figures) const {
    if (fits(figures))
      return hasLimit ? "within the memory limit" : "in no more memory";
    return text("in {0} times the memory", number(figures.peakMemory() / now.peakMemory(), 3));
  }

  std::string noteOnSplitting(const Source &other) const {
    const bool isNew = other.schedule().uses(Pass::Weight) && !source.schedule().uses(Pass::Weight);
    return isNew ? " It splits the backward." : "";
  }

  void adviseSplit() {
    const planner::Cut best = recutter.cutFor(situation.schedule.source);
    if (best.model)
      advice.push_back({"cut",
                        text("Split the layers as {0}, not {1}.", best.model->split.str(),
                             recutter.model()->split.str()),
                        now.makespan() - orAbandon(simulate(source, best.costs)).makespan(),
                        ownCommand("compare") + givenLimit()});
  }

  void adviseEvenCut() {
    std::vector<double> work(shape.stages());
    for (const Step &step : source.schedule()->steps)
      if (computes(step.action.pass))
        work[step.action.stage] += costs.timeOf(step.action);
    const double mean = std::reduce(work.begin(), work.end()) / shape.stages();
    const auto [least, most] = std::ranges::minmax_element(work);
    if (*most > mean)
      advice.push_back(
          {"cut",
           text("Cut the stages evenly: stage {0} has {1} more work than the mean, and stage {2} "
                "has {3} less.",
                most - work.begin(), percent((*most / mean) - 1), least - work.begin(),
                percent(1 - (*least / mean))),
           now.makespan() - orAbandon(simulate(source, costs.evened())).makespan(),
           ownCommand("sim") + " --even-stages"});
  }

  std::vector<Rival> rivalsFastestFirst() const {
    std::vector<Rival> rivals;
    forEachInLibrary(shape, [&](NamedSchedule rival) {
      const SoundSchedule &schedule = rival.source->schedule();
      if (schedule.isInference() || !isPlain(schedule) || rival.name == situation.schedule.name)
        return;
      Figures figures = orAbandon(simulate(*rival.source, costs.recut(schedule->shape.stages())));
      rivals.push_back({std::move(rival), std::move(figures)});
    });
    if (recutter.model()) {
      std::ranges::stable_sort(rivals, {}, [&](const Rival &rival) {
        return std::pair(!fits(rival.figures), rival.figures.makespan());
      });
      rivals.resize(std::min(rivals.size(), schedulesToSplit));
      for (Rival &rival : rivals) {
        const planner::Cut cut = recutter.cutFor(rival.schedule.source);
        rival.figures = orAbandon(simulate(*rival.schedule.source, cut.costs));
        rival.split = cut.model ? cut.model->split.str() : "";
      }
    }
    // Of two that are as fast but for rounding, the one with fewer stages is the easier to adopt.
    std::ranges::stable_sort(rivals, {}, [](const Rival &rival) {
      return std::pair(static_cast<float>(rival.figures.makespan()), rival.figures.messages);
    });
    return rivals;
  }

  void addRival(const Rival &rival) {
    const Shape &own = rival.schedule.source->shape();
    std::string words = text("Switch to {0}, {1}", rival.schedule.name, memoryOf(rival.figures));
    if (own.stages() != shape.stages())
      words += text(", with the model in {0}", counted(own.stages(), "stage"));
    if (!rival.split.empty())
      words += ", split as " + rival.split;
    words += "." + noteOnSplitting(*rival.schedule.source);
    // Only `compare` cuts the model anew.
    const bool recuts = own.stages() != shape.stages() || recutter.model();
    // It has one `-v` for all schedules, so the present one stands beside the rival only if it can.
    dsl::Arguments both = rival.schedule.arguments;
    std::string names = rival.schedule.name;
    if (const dsl::Arguments &present = situation.schedule.arguments;
        !present.chunks || present.chunks == 2) {
      both.params = present.params;
      names += " " + ownName();
    }
    advice.push_back({"schedule", std::move(words), now.makespan() - rival.figures.makespan(),
                      recuts ? command("compare", names, both) + givenLimit()
                             : command("sim", rival.schedule.name, rival.schedule.arguments)});
  }

  /// The fastest that fits. With no limit, also the fastest of all, if that is clearly faster.
  void adviseSchedules() {
    const std::vector<Rival> rivals = rivalsFastestFirst();
    const auto fitting =
        llvm::find_if(rivals, [&](const Rival &rival) { return fits(rival.figures); });
    if (fitting != rivals.end())
      addRival(*fitting);
    const double toBeat = fitting == rivals.end() ? now.makespan() : fitting->figures.makespan();
    if (!hasLimit && fitting != rivals.begin() &&
        rivals.front().figures.makespan() < (1 - leastShareOfStep) * toBeat)
      addRival(rivals.front());
  }

  /// The gain is that of half the doubled step, which does the same work as this one.
  void adviseMicrobatches() {
    dsl::Arguments arguments = situation.schedule.arguments;
    arguments.microbatches = 2 * shape.microbatches;
    const SourcePtr &script = source.schedule()->provenance.file;
    Warnings ignored;
    const std::optional<Source> doubled =
        script ? llvm::expectedToOptional(readSource(script, arguments, ignored)) : std::nullopt;
    if (!doubled || doubled->shape().stages() != shape.stages())
      return;
    const Figures figures = orAbandon(simulate(*doubled, costs));
    if (fits(figures) || !hasLimit)
      advice.push_back(
          {"microbatches",
           text("Run {0} microbatches in a step, {1}. The gain is for the work of {2}.",
                *arguments.microbatches, memoryOf(figures), shape.microbatches),
           now.makespan() - (figures.makespan() / 2), command("sim", ownName(), arguments)});
  }

  void adviseTuning() {
    // A count of passes, unlike a time, gives the same schedule when the command is run.
    const int64_t passes =
        std::clamp<int64_t>(tuningWork / std::ssize(source.schedule()->steps), 1, 2'000);
    const bool isForPyTorch = isPlain(source.schedule());
    const std::optional<Tuned> tuned = llvm::expectedToOptional(
        tune({.shape = shape, .costs = costs, .memoryLimit = limit, .keepsOrder = isForPyTorch},
             {.seconds = Costs::unlimited, .iterations = passes, .starts = {source}}));
    if (!tuned)
      return;
    std::string words = text("Tune the order for these stages, {0}.", memoryOf(tuned->figures)) +
                        noteOnSplitting(tuned->source);
    advice.push_back(
        {"tuning", std::move(words), now.makespan() - tuned->figures.makespan(),
         text("{0} --memory-limit {1} --iterations {2} -o tuned.{3}", ownCommand("tune"),
              number(limit), passes, isForPyTorch ? "csv" : "json")});
  }

  /// Names the rank whose actions ran over their usual times the most.
  std::string wordsOnStraggler() const {
    const TimedStep &step = *situation.step;
    const auto excessOf = [&](const TimedCell &cell) {
      return cell.busy() - step.usual.at(kindOf(cell));
    };
    std::vector<double> excess;
    excess.reserve(step.rows.size());
    for (const std::vector<TimedCell> &row : step.rows)
      excess.push_back(std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), excessOf));
    const auto rank = std::ranges::max_element(excess) - excess.begin();
    const TimedCell &worst = *std::ranges::max_element(step.rows[rank], {}, excessOf);
    const double usual = step.usual.at(kindOf(worst));
    return text("Find out what slows rank {0}: its {1} took {2} times as long as usual.",
                situation.ranks[rank], worst.actions.front().str(),
                worst.busy() < 100 * usual ? number(worst.busy() / usual, 2) : "over 100");
  }

  /// No schedule removes these causes, so the gain is the most that any remedy could bring. The
  /// command draws the gaps.
  void adviseOnDelays() {
    const std::string view =
        (situation.traces.empty() ? ownCommand("draw") : "schedc explain " + situation.traces) +
        " -o step.html";
    const auto add = [&](Cause cause, std::string words) {
      const TimedStep &step = *situation.step;
      advice.push_back({causes[static_cast<size_t>(cause)].key, std::move(words),
                        step.length() - lengthWithout(step, cause), view});
    };
    add(Cause::Host, "Keep the host ahead: load data in the background, and compile the stages or "
                     "capture them in CUDA graphs.");
    add(Cause::Collectives,
        "Hide the gathers and reduces behind compute, or give them faster links.");
    add(Cause::Transfers,
        "Shorten the transfers: put neighbouring stages on faster links, or send less.");
    add(Cause::Straggler, wordsOnStraggler());
  }

  const Situation &situation;
  const Source &source;
  const Shape &shape;
  const Costs &costs;
  const Figures now;
  const planner::Recutter recutter;
  const bool hasLimit;
  const double limit;
  std::vector<Advice> advice;
};

} // namespace

llvm::Expected<std::vector<Advice>> adviceFor(const Situation &situation) {
  return attempt([&] { return Adviser(situation).run(); });
}

} // namespace schedc
