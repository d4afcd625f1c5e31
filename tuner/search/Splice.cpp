#include "tuner/search/Splice.h"

#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

struct TimedDraft : Scored {
  TimedDraft(const SearchSpace &space, Draft given) : Scored{std::move(given)} {
    const Sweeper sweeper(space, draft);
    value = sweeper.value();
    if (value != Costs::unlimited)
      times = sweeper.plainTimes();
  }

  /// When `rank` has run `count` actions.
  double timeAfter(int rank, int count) const {
    return count == 0 ? times[rank].front().start : times[rank][count - 1].end;
  }

  std::vector<std::vector<Interval>> times;
};

/// How many more of each stage's F, I and W one row has run than another. A B is an I and a W.
class Balance {
public:
  explicit Balance(int stages) : counts(stages) {}

  void add(Action action, int times) {
    auto &[forwards, inputs, weights] = counts[action.stage];
    if (action.verb().flow == Flow::Forward)
      change(forwards, times);
    if (action.verb().flow == Flow::Backward)
      change(inputs, times);
    if (givesWeightGradient(action.pass))
      change(weights, times);
  }
  bool isEven() const { return uneven == 0; }
  bool isAhead() const { return sum > 0; }

private:
  void change(int &count, int times) {
    uneven += (count + times != 0 ? 1 : 0) - (count != 0 ? 1 : 0);
    count += times;
    sum += times;
  }

  std::vector<std::array<int, 3>> counts;
  int uneven = 0;
  int sum = 0;
};

/// Two places, in a row of the host and of the donor, where the same work has been done. The same
/// memory is then held, so either row can go on as the other does.
struct Joint {
  int host;
  int donor;
  /// When the host is there, and by how much later than the donor.
  double time;
  double delay;
};

/// A joint in every row, all at about one time.
struct Cut {
  std::vector<Joint> joints;
  double meanDelay = 0;
  /// What changing over here may cost.
  double risk = 0;
};

/// Seeks a stretch of `donor` for `host`, where the host is `shift` microbatches further on.
struct Splicer {
  std::vector<Joint> jointsOf(int rank) const;
  std::vector<Cut> cuts() const;
  std::optional<Cut> cutAt(double time, llvm::ArrayRef<std::vector<Joint>> joints) const;
  std::optional<Draft> draft() const;

  const SearchSpace &space;
  const TimedDraft &host;
  const TimedDraft &donor;
  int shift;
  Random &random;
};

std::vector<Joint> Splicer::jointsOf(int rank) const {
  const std::vector<Action> &hostRow = host.draft[rank];
  const std::vector<Action> &donorRow = donor.draft[rank];
  Balance balance(space.shape.stages());
  for (const Action action : hostRow)
    if (action.microbatch == 0)
      balance.add(action, -shift);
  std::vector<Joint> joints;
  for (int inHost = 0, inDonor = 0;;) {
    if (balance.isEven()) {
      const double time = host.timeAfter(rank, inHost);
      joints.push_back({inHost, inDonor, time, time - donor.timeAfter(rank, inDonor)});
    }
    if (balance.isAhead() ? inDonor == std::ssize(donorRow) : inHost == std::ssize(hostRow))
      return joints;
    if (balance.isAhead())
      balance.add(donorRow[inDonor++], -1);
    else
      balance.add(hostRow[inHost++], 1);
  }
}

/// In the order of time.
std::vector<Cut> Splicer::cuts() const {
  constexpr int cutsForAMicrobatch = 3;
  std::vector<std::vector<Joint>> joints;
  for (int rank = 0; rank < space.shape.ranks; ++rank)
    if (joints.emplace_back(jointsOf(rank)).empty())
      return {};
  const int count = cutsForAMicrobatch * space.shape.microbatches;
  const double phase = random.fraction();
  std::vector<Cut> cuts;
  for (int index = 0; index <= count + 1; ++index)
    if (std::optional<Cut> cut = cutAt((index - phase) * host.value / count, joints))
      cuts.push_back(std::move(*cut));
  return cuts;
}

/// Nothing if some row has no joint near that time.
std::optional<Cut> Splicer::cutAt(double time, llvm::ArrayRef<std::vector<Joint>> joints) const {
  constexpr double reachInMicrobatches = 2;
  // Where the rows' delays differ, some must wait for others, and about this share of it is lost.
  constexpr double lostShare = 0.3;
  Cut cut;
  for (auto &&[ofRow, times] : llvm::zip(joints, host.times)) {
    const double wanted = std::clamp(time, times.front().start, times.back().end);
    auto nearest = std::ranges::lower_bound(ofRow, wanted, {}, &Joint::time);
    if (nearest == ofRow.end() ||
        (nearest != ofRow.begin() && wanted - nearest[-1].time < nearest->time - wanted))
      --nearest;
    if (std::abs(nearest->time - wanted) >
        reachInMicrobatches * host.value / space.shape.microbatches)
      return std::nullopt;
    cut.joints.push_back(*nearest);
    cut.meanDelay += nearest->delay / space.shape.ranks;
  }
  const auto [least, most] = std::ranges::minmax(cut.joints, {}, &Joint::delay);
  // The noise lets the next try choose another stretch.
  cut.risk = lostShare * (most.delay - least.delay) + space.typicalTime * random.between(-1, 1);
  return cut;
}

/// Gives each stage's actions their microbatches anew, in order.
void renumber(Draft &draft, int stages) {
  struct Numbers {
    int forwards = 0;
    int backwards = 0;
    int weights = 0;
    std::vector<int> split;
  };
  std::vector<Numbers> numbers(stages);
  for (std::vector<Action> &row : draft) {
    for (Action &action : row) {
      Numbers &next = numbers[action.stage];
      if (action.pass == Pass::Weight)
        action.microbatch = next.split[next.weights++];
      else
        action.microbatch = action.pass == Pass::Forward ? next.forwards++ : next.backwards++;
      if (action.pass == Pass::Input)
        next.split.push_back(action.microbatch);
    }
  }
}

/// With the stretch over which the host falls furthest behind. The rows may wait for each other
/// for ever, since each has joints of its own.
std::optional<Draft> Splicer::draft() const {
  const std::vector<Cut> all = cuts();
  // Half of the tries pass over some cuts, or the same stretch would mostly win.
  const int skipped = random.chance(0.5) ? 0 : random.below(static_cast<int>(all.size()));
  const auto costOfLeaving = [](const Cut &cut) { return cut.meanDelay + cut.risk; };
  const Cut *cheapest = nullptr;
  const Cut *from = nullptr;
  const Cut *to = nullptr;
  double mostGain = -Costs::unlimited;
  for (const Cut &cut : llvm::drop_begin(all, skipped)) {
    if (cheapest && !meets(host.value + cut.meanDelay - cheapest->meanDelay, host.value)) {
      if (const double gain = cut.meanDelay - cut.risk - costOfLeaving(*cheapest); gain > mostGain)
        std::tie(mostGain, from, to) = std::tuple(gain, cheapest, &cut);
    }
    if (!cheapest || costOfLeaving(cut) < costOfLeaving(*cheapest))
      cheapest = &cut;
  }
  if (!from)
    return std::nullopt;

  Draft draft;
  for (auto &&[own, other, first, last] :
       llvm::zip(host.draft, donor.draft, from->joints, to->joints)) {
    std::vector<Action> &row = draft.emplace_back(own.begin(), own.begin() + first.host);
    row.insert(row.end(), other.begin() + first.donor, other.begin() + last.donor);
    row.insert(row.end(), own.begin() + last.host, own.end());
  }
  renumber(draft, space.shape.stages());
  return draft;
}

/// Near places are the most alike. Another draft is often taken at the same place.
int drawShift(int microbatches, bool isOwn, Random &random) {
  constexpr double unshiftedShare = 0.3;
  if (!isOwn && random.chance(unshiftedShare))
    return 0;
  const auto distance = static_cast<int>(random.logBetween(1, microbatches));
  return random.chance(0.5) ? distance : -distance;
}

} // namespace

Scored withSplices(const SearchSpace &space, Draft draft, std::vector<Draft> donors, int64_t length,
                   Random &random, SpendPass spendPass) {
  std::vector<TimedDraft> drafts;
  drafts.emplace_back(space, std::move(draft));
  for (Draft &donor : donors)
    if (TimedDraft timed(space, std::move(donor)); timed.value != Costs::unlimited)
      drafts.push_back(std::move(timed));
  TimedDraft &host = drafts.front();
  for (int64_t tried = 0; tried < length && spendPass(); ++tried) {
    const TimedDraft &donor = drafts[random.below(static_cast<int>(drafts.size()))];
    const int shift = drawShift(space.shape.microbatches, &donor == &host, random);
    std::optional<Draft> spliced = Splicer{space, host, donor, shift, random}.draft();
    if (!spliced || !spendPass())
      continue;
    if (TimedDraft timed(space, std::move(*spliced)); meets(timed.value, host.value))
      host = std::move(timed);
  }
  return {std::move(host.draft), host.value};
}

} // namespace schedc::search
