#include "explainer/Recording.h"

#include "compiler/InParallel.h"
#include "explainer/traces/OwnTrace.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"

#include <atomic>
#include <numeric>
#include <thread>

namespace schedc {
namespace {

namespace fs = llvm::sys::fs;

/// Each holds one trace's events in memory.
constexpr int mostReaders = 4;

std::vector<std::string> tracesInFolder(const std::string &folder) {
  std::vector<std::string> files;
  std::error_code status;
  for (fs::directory_iterator entry(folder, status), end; entry != end && !status;
       entry.increment(status))
    if (const llvm::StringRef path = entry->path();
        path.ends_with_insensitive(".json") || path.ends_with_insensitive(".json.gz"))
      files.push_back(path.str());
  if (status)
    abandon({Code::Usage, text("cannot read {0}: {1}", quote(folder), status.message())});
  // Shorter names first, so that rank 10 comes after rank 9.
  std::ranges::sort(files, {},
                    [](const std::string &path) { return std::pair(path.size(), path); });
  return files;
}

struct File {
  std::string path;
  /// A folder may hold other JSON too, such as the costs that were taken from its traces.
  bool isNamed;
  std::optional<Diagnostic> failure = {};
  std::optional<RankRecord> record = {};
  std::optional<RecordedStep> ownStep = {};

  /// A trace that does not know its rank gets `place`.
  void read(int place) {
    llvm::Error error = attempt([&] {
      const std::optional<Trace> trace = orAbandon(readTrace(path));
      if (trace && trace->isOwn)
        ownStep = stepOfOwnTrace(*trace);
      else if (trace)
        record = recordOf(*trace, trace->rank.value_or(place));
    });
    if (error)
      failure = diagnosticOf(std::move(error));
  }
};

std::vector<File> readFiles(llvm::ArrayRef<std::string> paths) {
  std::vector<File> files;
  for (const std::string &path : paths) {
    if (!fs::is_directory(path))
      files.push_back({path, /*isNamed=*/true});
    else
      for (std::string &inside : tracesInFolder(path))
        files.push_back({std::move(inside), /*isNamed=*/false});
  }
  std::atomic<int> next = 0;
  const int readers = std::clamp<int>(std::thread::hardware_concurrency(), 1, mostReaders);
  orAbandon(inParallel(readers, [&](int) {
    for (int place = next++; place < std::ssize(files); place = next++)
      files[place].read(place);
  }));
  for (File &file : files)
    if (file.failure)
      abandon(std::move(*file.failure));
  return files;
}

int chooseStep(llvm::ArrayRef<const RecordedStep *> steps, std::optional<int64_t> wanted) {
  if (wanted && (*wanted < 0 || *wanted >= std::ssize(steps)))
    abandon({Code::Usage, text("there is no step {0}: the traces hold {1}, counted from 0", *wanted,
                               counted(std::ssize(steps), "whole step"))});
  if (wanted)
    return static_cast<int>(*wanted);
  // A step that lacks its start would look shorter than it was.
  std::vector<std::pair<double, int>> lengths;
  for (const auto &[index, step] : llvm::enumerate(steps))
    if (step->hasStart)
      lengths.emplace_back(step->timed.length(), index);
  std::ranges::sort(lengths);
  return lengths.empty() ? 0 : lengths[(lengths.size() - 1) / 2].second;
}

double mostBusy(const TimedStep &step) {
  double most = 0;
  for (int rank = 0; rank < step.shape.ranks; ++rank)
    most = std::max(most, step.busy(rank));
  return most;
}

/// A device that is slow all the time shows only beside those that run the same stage elsewhere.
void takeUsualFromAll(TimedStep &step, llvm::ArrayRef<const TimedStep *> all) {
  for (auto &[kind, usual] : step.usual) {
    std::vector<double> times;
    for (const TimedStep *other : all)
      if (const auto found = other->usual.find(kind); found != other->usual.end())
        times.push_back(found->second);
    usual = medianOf(std::move(times));
  }
}

Recording recordingOf(const std::vector<RecordedPipeline> &pipelines,
                      std::optional<int64_t> wanted) {
  std::vector<std::map<StepKey, RecordedStep>> steps;
  llvm::transform(pipelines, std::back_inserter(steps), stepsOf);
  const auto keys = llvm::to_vector(llvm::make_first_range(steps.front()));
  std::vector<const RecordedStep *> ofFirst;
  std::vector<double> lengths;
  for (const auto &[key, step] : steps.front()) {
    ofFirst.push_back(&step);
    lengths.push_back(step.timed.length());
  }
  const int chosen = chooseStep(ofFirst, wanted);

  std::vector<const TimedStep *> alike;
  size_t slowest = 0;
  for (const auto &[index, own] : llvm::enumerate(steps)) {
    const auto step = own.find(keys[chosen]);
    if (step == own.end())
      continue;
    alike.push_back(&step->second.timed);
    if (mostBusy(step->second.timed) > mostBusy(steps[slowest].at(keys[chosen]).timed))
      slowest = index;
  }
  Recording recording{.step = steps[slowest].at(keys[chosen]),
                      .ranks = {},
                      .stepLengths = std::move(lengths),
                      .chosenStep = chosen,
                      .pipelines = static_cast<int>(pipelines.size()),
                      .hasDeviceTimes = pipelines[slowest].front().hasDeviceTimes};
  recording.stepLengths[chosen] = recording.step.timed.length();
  for (const RankRecord &record : pipelines[slowest])
    recording.ranks.push_back(record.rank);
  takeUsualFromAll(recording.step.timed, alike);
  return recording;
}

Recording recordingOf(RecordedStep step, std::optional<int64_t> wanted) {
  chooseStep({&step}, wanted);
  std::vector<int> ranks(step.timed.shape.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  const double length = step.timed.length();
  return {std::move(step), std::move(ranks), {length}};
}

} // namespace

llvm::Expected<std::optional<Recording>>
readRecording(llvm::ArrayRef<std::string> paths, std::optional<int64_t> step, Warnings &warnings) {
  return attempt([&]() -> std::optional<Recording> {
    std::vector<File> files = readFiles(paths);
    const auto isTrace = [](const File &file) { return file.record || file.ownStep; };
    if (files.size() == 1 && files.front().isNamed && !isTrace(files.front()))
      return std::nullopt;
    const auto traces = llvm::count_if(files, isTrace);

    std::vector<RankRecord> records;
    for (File &file : files) {
      if (file.record)
        records.push_back(std::move(*file.record));
      else if (file.ownStep && traces == 1)
        return recordingOf(std::move(*file.ownStep), step);
      else if (file.ownStep)
        abandon({Code::Usage, quote(file.path) +
                                  " is a trace of schedc's, which holds all ranks: name it alone"});
      else if (file.isNamed)
        abandon(
            {Code::Syntax, quote(file.path) + " is no trace: it is not JSON with 'traceEvents'"});
    }
    if (records.empty())
      abandon(Diagnostic{Code::Usage, quote(paths.front()) + " holds no trace"}.note(
          "in a folder, the traces are the files that end in .json or .json.gz"));
    if (llvm::any_of(records, std::mem_fn(&RankRecord::lacksDeviceTimes)))
      warnings.push_back(
          Diagnostic{Code::HostTimes,
                     "the job ran on GPUs, but the trace has no kernels, so these times are only "
                     "those of launching them"}
              .note("record with ProfilerActivity.CUDA too"));
    return recordingOf(pipelinesOf(std::move(records)), step);
  });
}

} // namespace schedc
