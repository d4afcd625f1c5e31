#include "runtime/tuning/Curves.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/linalg_lstsq.h>
#include <ATen/ops/tensor.h>

#include <numeric>
#include <set>

namespace schedc {
namespace {

std::array<double, 3> termsAt(MicrobatchSize size) {
  const auto length = static_cast<double>(size.length);
  const double tokens = static_cast<double>(size.rows) * length;
  return {1, tokens, tokens * length};
}

/// Least squares of the relative errors, in which an action that was held up counts for little.
TimeCurve fitTerms(llvm::ArrayRef<Sample> samples, llvm::ArrayRef<int> terms) {
  std::vector<double> entries;
  for (const Sample &sample : samples)
    for (const int term : terms)
      entries.push_back(termsAt(sample.size)[term] / sample.value);
  const at::Tensor matrix = at::tensor(entries).view({std::ssize(samples), -1});
  // The terms differ by many powers of ten, which the solver would take for a lack of rank.
  const at::Tensor units = matrix.amax(0);
  const at::Tensor solution = std::get<0>(
      at::linalg_lstsq(matrix.div(units), matrix.new_ones({matrix.size(0), 1}), {}, "gelsd"));
  const at::Tensor factors = solution.view({-1}).div(units).clamp_min(0);
  TimeCurve curve;
  for (const auto &[column, term] : llvm::enumerate(terms))
    curve.factors[term] = factors.const_data_ptr<double>()[column];
  return curve;
}

double squaredErrorOf(const TimeCurve &curve, llvm::ArrayRef<Sample> samples) {
  double sum = 0;
  for (const Sample &sample : samples)
    sum += std::pow(curve.at(sample.size) / sample.value - 1, 2);
  return sum;
}

double lengthOf(const Sample &sample) { return static_cast<double>(sample.size.length); }

/// How far a measured size may be from its formula, since allocators round.
constexpr double rounding = 0.02;

/// The parabola through the first, the middle and the last of `samples`, and what their rounding
/// could add to it.
std::pair<double, double> parabolaAt(double length, llvm::ArrayRef<Sample> samples) {
  const std::array points = {&samples.front(), &samples[samples.size() / 2], &samples.back()};
  double value = 0;
  double error = 0;
  for (const Sample *point : points) {
    double part = point->value;
    for (const Sample *other : points)
      if (other != point)
        part *= (length - lengthOf(*other)) / (lengthOf(*point) - lengthOf(*other));
    value += part;
    error += rounding * std::abs(part);
  }
  return {value, error};
}

/// Any three samples do, so it takes a fourth.
bool lieOnParabola(llvm::ArrayRef<Sample> samples) {
  return samples.size() > 3 && llvm::all_of(samples, [&](const Sample &sample) {
           return std::abs(parabolaAt(lengthOf(sample), samples).first - sample.value) <=
                  rounding * sample.value;
         });
}

/// `samples` have equal rows, and rising lengths. With 10 bytes at length 2 and 30 at length 4, the
/// bound is 10 at length 1, 20 at length 3, and 120 at length 8.
double boundAt(double length, llvm::ArrayRef<Sample> samples) {
  const Sample *longer = std::ranges::lower_bound(samples, length, {}, lengthOf);
  if (longer == samples.begin())
    return longer->value;
  const Sample &shorter = *std::prev(longer);
  if (longer != samples.end()) // The curve is convex, so it stays below its chords.
    return std::lerp(shorter.value, longer->value,
                     (length - lengthOf(shorter)) / (lengthOf(*longer) - lengthOf(shorter)));

  const double growth = length / lengthOf(shorter);
  const double asSquare = shorter.value * growth * growth;
  if (!lieOnParabola(samples))
    return asSquare;
  const auto [value, error] = parabolaAt(length, samples);
  return std::min(asSquare, value + error);
}

} // namespace

TimeCurve TimeCurve::fittedTo(llvm::ArrayRef<Sample> samples) {
  /// A further term must leave no more than this share of the error, or it only follows the noise.
  constexpr double worthwhile = 0.8;
  /// Any less is rounding, which a further term cannot explain.
  constexpr double leastError = 1e-12;
  static const std::vector<std::vector<int>> choicesOfTerms = {{1}, {0, 1}, {1, 2}, {0, 1, 2}};

  std::vector<Sample> timed;
  std::set<MicrobatchSize> sizes;
  for (const Sample &sample : samples) {
    if (sample.value > 0) {
      timed.push_back(sample);
      sizes.insert(sample.size);
    }
  }
  TimeCurve best;
  double bestError = std::numeric_limits<double>::infinity();
  for (const std::vector<int> &terms : choicesOfTerms) {
    if (terms.size() > sizes.size() || bestError < leastError)
      break;
    const TimeCurve curve = fitTerms(timed, terms);
    if (const double error = squaredErrorOf(curve, timed); error < worthwhile * bestError) {
      best = curve;
      bestError = error;
    }
  }
  return best;
}

double TimeCurve::at(MicrobatchSize size) const {
  return std::inner_product(factors.begin(), factors.end(), termsAt(size).begin(), 0.0);
}

void MemoryCurve::add(Sample sample) {
  const auto place = std::ranges::lower_bound(largest, sample.size, {}, &Sample::size);
  if (place != largest.end() && place->size == sample.size)
    place->value = std::max(place->value, sample.value);
  else
    largest.insert(place, sample);
}

double MemoryCurve::at(MicrobatchSize size) const {
  double bound = isKnown() ? std::numeric_limits<double>::infinity() : 0;
  for (llvm::ArrayRef<Sample> rest = largest; !rest.empty();) {
    const int64_t rows = rest.front().size.rows;
    const llvm::ArrayRef<Sample> alike =
        rest.take_while([&](const Sample &sample) { return sample.size.rows == rows; });
    const double growth = std::max(1.0, static_cast<double>(size.rows) / static_cast<double>(rows));
    bound = std::min(bound, growth * boundAt(static_cast<double>(size.length), alike));
    rest = rest.drop_front(alike.size());
  }
  // Where memory depends on the data too, a smaller microbatch may have taken more.
  for (const Sample &sample : largest)
    if (sample.size.rows <= size.rows && sample.size.length <= size.length)
      bound = std::max(bound, sample.value);
  return bound;
}

} // namespace schedc
