#include "compiler/Limits.h"
#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "dsl/Parse.h"
#include "tools/schedc/Cli.h"

namespace schedc {
namespace {

llvm::Error checkOneShape(const Request &request, Report &report) {
  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return job.takeError();
  llvm::Expected<MemoryModel> memory = memoryModelOf(job->source, job->costs);
  if (!memory)
    return memory.takeError();
  const std::vector<double> peaks = memory->peaks();
  const std::vector<double> hostPeaks = memory->hostPeaks();
  report.fields["peak_memory"] = peaks;
  report.fields["peak_host_memory"] = hostPeaks;
  if (llvm::Error error = memory->checkWithin(request.memoryLimit))
    return error;

  const Unit &unit = job->costs.memoryUnit;
  const auto highest = std::ranges::max_element(peaks);
  report.words() << text("ok: {0}; no deadlock; peak memory {1} on rank {2}",
                         job->source.shape().str(), sizeInWords(*highest, unit),
                         highest - peaks.begin());
  if (request.memoryLimit != Costs::unlimited)
    report.words() << ", within " << sizeInWords(request.memoryLimit, unit);
  if (const double onHost = std::ranges::max(hostPeaks); onHost > 0)
    report.words() << "; at most " << sizeInWords(onHost, unit) << " on a rank's host";
  report.words() << '\n';
  return llvm::Error::success();
}

/// Proves a file at each shape of the ranges: by rising ranks, then chunks, then microbatches.
class RangeCheck {
public:
  RangeCheck(const Request &request, const ShapeRanges &ranges, Report &report)
      : request(request), report(report), ranks(ranges.ranks.value_or(IntegerRange())),
        chunks(ranges.chunks), microbatches(ranges.microbatches.value_or(IntegerRange())) {}

  /// Abandons at the first shape that fails.
  void run() {
    const SourcePtr file = orAbandon(openSource(request.sources.front()));
    if (kindOf(*file) != SourceKind::Script)
      abandon({Code::Usage, quote(file->name) + " has one shape: ranges are for .sched files"});
    const dsl::Script script = orAbandon(dsl::parse(file));
    if (!request.costsPath.empty())
      costsFile = orAbandon(readTextFile(request.costsPath));
    dsl::Arguments arguments = request.shape;
    arguments.chunks = chunks ? std::optional(chunks->last) : std::nullopt;
    arguments.ranks = ranks.last;
    arguments.microbatches = microbatches.last;
    checkWork(orAbandon(dsl::shapeFor(arguments, script.placement)));

    const IntegerRange chunkCounts = chunks.value_or(IntegerRange());
    for (arguments.ranks = ranks.first; *arguments.ranks <= ranks.last; ++*arguments.ranks) {
      for (int64_t count = chunkCounts.first; count <= chunkCounts.last; ++count) {
        arguments.chunks = chunks ? std::optional(count) : std::nullopt;
        for (int64_t batch = microbatches.first; batch <= microbatches.last; ++batch) {
          arguments.microbatches = batch;
          if (llvm::Error error = attempt([&] { prove(script, arguments); }))
            skipOrAbandon(diagnosticOf(std::move(error)), arguments);
        }
      }
    }
    summarize();
  }

private:
  /// `largest` passed the limits of one shape, so no product here can overflow a double.
  void checkWork(const Shape &largest) const {
    const auto sum = [](IntegerRange range) {
      return static_cast<double>(range.count()) * static_cast<double>(range.first + range.last) / 2;
    };
    const int64_t usual = std::max(1, largest.stages() / largest.ranks);
    const IntegerRange chunkCounts = chunks.value_or(IntegerRange{usual, usual});
    if (std::min({ranks.first, chunkCounts.first, microbatches.first}) < 1)
      abandon({Code::Usage, "a range of ranks, chunks or microbatches starts at 1 or later"});
    if (sum(ranks) * sum(chunkCounts) * sum(microbatches) > limits::forwardsInRanges)
      abandon(pastLimit(limits::forwardsInRanges, "forwards in all shapes together"));
  }

  void prove(const dsl::Script &script, const dsl::Arguments &arguments) {
    const Source source = orAbandon(runScript(script, arguments));
    Costs costs = costsFile ? orAbandon(readCosts(costsFile, source.shape()))
                            : Costs(source.shape().stages());
    orAbandon(applyMemoryUnit(request, costs));
    memoryUnit = costs.memoryUnit;
    if (request.memoryLimit != Costs::unlimited)
      orAbandon(orAbandon(memoryModelOf(source, costs)).checkWithin(request.memoryLimit));
    ++proved;
  }

  void skipOrAbandon(Diagnostic failure, const dsl::Arguments &arguments) {
    if (dsl::isFailedRequirement(failure)) {
      ++skipped;
      if (!firstSkipped)
        firstSkipped = std::move(failure);
      return;
    }
    if (failure.code == Code::Usage) // The flags are wrong, at any shape.
      abandon(std::move(failure));
    report.fields["ranks"] = arguments.ranks;
    report.fields["microbatches"] = arguments.microbatches;
    if (arguments.chunks)
      report.fields["chunks"] = arguments.chunks;
    abandon(std::move(failure).note(
        text("the smallest shape that fails is -p {0} -m {1}{2}", arguments.ranks.value_or(0),
             arguments.microbatches.value_or(0),
             arguments.chunks ? text(" -v {0}", *arguments.chunks) : "")));
  }

  void summarize() {
    if (proved == 0 && firstSkipped)
      abandon(
          std::move(*firstSkipped).note("no shape in these ranges meets the file's requirements"));
    report.fields["shapes"] = proved;
    report.fields["skipped_shapes"] = skipped;
    report.words() << text("ok: {0}; no deadlock", counted(proved, "shape"));
    if (request.memoryLimit != Costs::unlimited)
      report.words() << "; all within " << sizeInWords(request.memoryLimit, memoryUnit);
    if (skipped > 0)
      report.words() << text("; {0} more left out by the file's 'require'", skipped);
    report.words() << '\n';
  }

  const Request &request;
  Report &report;
  const IntegerRange ranks;
  const std::optional<IntegerRange> chunks;
  const IntegerRange microbatches;
  SourcePtr costsFile;
  Unit memoryUnit;
  int64_t proved = 0;
  int64_t skipped = 0;
  std::optional<Diagnostic> firstSkipped;
};

llvm::Error runCheck(const Request &request, const ShapeRanges &ranges, Report &report) {
  if (!ranges.isWritten)
    return checkOneShape(request, report);
  if (!ranges.ranks || !ranges.microbatches)
    return refuse({Code::Usage, "ranges need both the ranks (-p) and the microbatches (-m)"});
  return attempt([&] { RangeCheck(request, ranges, report).run(); });
}

} // namespace

void addCheckCommand(Cli &cli) {
  const auto ranges = std::make_shared<ShapeRanges>();
  cli.addMemoryLimit(cli.addWithSource(
      "check", "Prove a schedule complete, free of deadlock and within memory",
      "zbv -p 4 -m 8 --memory-limit 8\n  schedc check zbv -p 2..16 -m 1..64",
      [&cli, ranges] { return runCheck(cli.request, *ranges, cli.report); }, ranges.get()));
}

} // namespace schedc
