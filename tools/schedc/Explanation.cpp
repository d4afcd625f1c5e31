#include "tools/schedc/Explanation.h"

#include "tools/common/TextTable.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

std::string shareOf(double part, double whole) {
  return text("{0:P1}", whole > 0 ? part / whole : 0);
}

void printCauses(llvm::ArrayRef<const CauseInWords *> found, const TimeByCause &mean, double length,
                 TimeInWords inWords, llvm::raw_ostream &out) {
  TextTable table("lrrl");
  table.addRow({"cause", "a rank idles", "of the step"});
  for (const CauseInWords *cause : found)
    table.addRow({cause->name.str(), inWords(mean[cause->cause]),
                  shareOf(mean[cause->cause], length), cause->meaning.str()});
  table.print(out);
}

} // namespace

void reportIdleTime(const TimedStep &step, llvm::ArrayRef<int> ranks, TimeInWords inWords,
                    Report &report) {
  const double length = step.length();
  const std::vector<TimeByCause> idleTime = idleTimeOf(step);
  TimeByCause mean;
  double meanIdle = 0;
  std::vector<const CauseInWords *> found;
  for (const CauseInWords &cause : causes) {
    for (const TimeByCause &own : idleTime)
      mean[cause.cause] += own[cause.cause] / step.shape.ranks;
    meanIdle += mean[cause.cause];
    const auto shows = [&](const TimeByCause &own) { return own[cause.cause] >= length / 2000; };
    if (length > 0 && llvm::any_of(idleTime, shows)) // Others would be 0.0% on every rank.
      found.push_back(&cause);
  }
  std::ranges::stable_sort(found, std::greater(),
                           [&](const CauseInWords *cause) { return mean[cause->cause]; });

  TextTable table(std::string(3 + found.size(), 'r'));
  std::vector<std::string> heading = {"rank", "busy", "idle"};
  for (const CauseInWords *cause : found)
    heading.push_back(cause->name.str());
  table.addRow(std::move(heading));
  llvm::json::Array busyTimes;
  llvm::json::Array idleTimes;
  llvm::json::Array byCause;
  for (int rank = 0; rank < step.shape.ranks; ++rank) {
    const double busy = step.busy(rank);
    const double idle = std::max(0.0, length - busy);
    std::vector<std::string> row = {std::to_string(ranks[rank]), shareOf(busy, length),
                                    shareOf(idle, length)};
    for (const CauseInWords *cause : found)
      row.push_back(shareOf(idleTime[rank][cause->cause], length));
    table.addRow(std::move(row));
    llvm::json::Object parts;
    for (const CauseInWords &cause : causes)
      parts[cause.key] = idleTime[rank][cause.cause];
    busyTimes.push_back(busy);
    idleTimes.push_back(idle);
    byCause.push_back(std::move(parts));
  }

  report.words() << text("The step takes {0}, and the ranks idle for {1} of it.\n\n",
                         inWords(length), shareOf(meanIdle, length));
  table.print(report.words());
  if (!found.empty())
    printCauses(found, mean, length, inWords, report.words() << '\n');
  report.fields["step_seconds"] = length;
  report.fields["busy"] = std::move(busyTimes);
  report.fields["idle"] = std::move(idleTimes);
  report.fields["idle_by_cause"] = std::move(byCause);
}

void reportAdvice(llvm::ArrayRef<Advice> advice, double stepLength, TimeInWords inWords,
                  Report &report) {
  report.words() << (advice.empty()
                         ? "\nNothing that was tried shortens the step by a hundredth.\n"
                         : "\nWhat would help, each by itself. The gains are simulated.\n");
  llvm::json::Array items;
  for (const auto &[kind, words, gain, command] : advice) {
    report.words() << text("\n{0}. {1}\n   It saves {2}, or {3} of the step:\n   {4}\n",
                           items.size() + 1, words, inWords(gain), shareOf(gain, stepLength),
                           command);
    items.push_back(llvm::json::Object{
        {"kind", kind}, {"advice", words}, {"gain", gain}, {"command", command}});
  }
  report.fields["advice"] = std::move(items);
}

} // namespace schedc
