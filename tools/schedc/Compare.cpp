#include "simulator/Compare.h"

#include "compiler/formats/CostsJson.h"
#include "dsl/Library.h"
#include "dsl/Parse.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/Commands.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

class Comparison {
public:
  Comparison(const Request &request, Report &report)
      : request(request), report(report), shape(request.shape), ofLibrary(request.sources.empty()) {
  }

  llvm::Error run() {
    std::vector<std::pair<std::string, SourcePtr>> files;
    if (ofLibrary)
      for (const dsl::LibraryEntry &entry : dsl::library())
        files.emplace_back(entry.name, entry.file());
    for (const std::string &name : request.sources) {
      llvm::Expected<SourcePtr> file = openSource(name);
      if (!file)
        return file.takeError();
      files.emplace_back(printable(name), *file);
    }
    // Files that bring their own shape go first, and lend it to the rest.
    std::ranges::stable_partition(
        files, [](const auto &file) { return kindOf(*file.second) != SourceKind::Script; });
    for (const auto &[name, file] : files)
      if (llvm::Error error = add(name, file))
        return error;

    for (const auto &[name, value] : request.shape.params)
      if (!llvm::is_contained(paramsUsed, name))
        return refuse({Code::Usage, "none of these schedules has a param " + quote(name)});
    if (compared.empty() && !leftOut.empty())
      return refuse(std::move(leftOut.front()));
    sortBestFirst(compared);
    print();
    return llvm::Error::success();
  }

private:
  /// `-v` and `-D` go to the schedules that can take them.
  llvm::Expected<dsl::Arguments> argumentsFor(const SourcePtr &file) {
    dsl::Arguments arguments{shape.ranks, shape.microbatches};
    if (kindOf(*file) != SourceKind::Script)
      return dsl::Arguments{shape.ranks};
    llvm::Expected<dsl::Script> script = dsl::parse(file);
    if (!script)
      return script.takeError();
    if (script->placement != Placement::Linear)
      arguments.chunks = shape.chunks;
    for (const auto &param : shape.params) {
      if (llvm::is_contained(script->paramNames, param.first)) {
        arguments.params.insert(param);
        paramsUsed.push_back(param.first);
      }
    }
    return inPieces(*script, arguments);
  }

  llvm::Error add(const std::string &name, const SourcePtr &file) {
    llvm::Expected<dsl::Arguments> arguments = argumentsFor(file);
    if (!arguments)
      return arguments.takeError();
    llvm::Expected<Source> source = readSource(file, *arguments, report.warnings);
    if (!source && ofLibrary && arguments->chunks > 0) {
      // A schedule that insists on its own number of chunks takes part with that number.
      if (Diagnostic why = diagnosticOf(source.takeError()); why.code != Code::Usage)
        return refuse(std::move(why));
      arguments->chunks.reset();
      source = readSource(file, *arguments, report.warnings);
    }
    if (!source) {
      Diagnostic why = diagnosticOf(source.takeError());
      if (!ofLibrary || !dsl::isFailedRequirement(why))
        return refuse(std::move(why));
      leftOut.push_back(std::move(why));
      return llvm::Error::success();
    }
    if (llvm::Error error = adoptShape(source->shape(), name))
      return error;
    // A copy that costs nothing would make offloading look free.
    const bool hasFreeCopies =
        source->schedule().uses(Pass::Offload) && model.hostBandwidth == Costs::unlimited;
    if (ofLibrary && (source->schedule().isInference() || hasFreeCopies))
      return llvm::Error::success();

    llvm::Expected<ComparedSchedule> entry = compareOn(name, *source, model, request.memoryLimit);
    if (!entry)
      return entry.takeError();
    compared.push_back(std::move(*entry));
    return llvm::Error::success();
  }

  /// The first schedule fixes the shape, and with it the model's costs.
  llvm::Error adoptShape(const Shape &own, const std::string &name) {
    const int sequences = own.microbatches / own.slices;
    if (shape.microbatches.value_or(sequences) != sequences)
      return refuse({Code::Usage, text("{0} has {1}, which -p, -m and -v cannot change",
                                       quote(name), own.str())});
    shape.ranks = own.ranks;
    shape.microbatches = sequences;
    if (!model.stages.empty())
      return llvm::Error::success();
    llvm::Expected<Costs> costs =
        loadCosts(request.costsPath, own.ranks, ListLength::Any, sequences);
    if (!costs)
      return costs.takeError();
    model = std::move(*costs);
    report.fields["ranks"] = own.ranks;
    report.fields["microbatches"] = sequences;
    return llvm::Error::success();
  }

  void print() const {
    TextTable table("lrrrrrl");
    table.addRow({"schedule", "chunks", "makespan", "bubble", "peak memory", "messages", "fits"});
    llvm::json::Array results;
    for (const auto &[name, chunks, figures, fits] : compared) {
      table.addRow({name, std::to_string(chunks), number(figures.makespan(), 6),
                    text("{0:P1}", figures.bubble()), number(figures.peakMemory(), 6),
                    std::to_string(figures.messages), fits ? "yes" : "no"});
      results.push_back(llvm::json::Object{{"name", name},
                                           {"chunks", chunks},
                                           {"makespan", figures.makespan()},
                                           {"span", figures.span()},
                                           {"bubble", figures.bubble()},
                                           {"peak_memory", figures.peakMemory()},
                                           {"peak_host_memory", figures.peakHostMemory()},
                                           {"messages", figures.messages},
                                           {"fits", fits}});
    }
    table.print(report.words());
    llvm::json::Array reasons;
    for (const Diagnostic &reason : leftOut) {
      reasons.push_back(reason.message);
      report.words() << (&reason == &leftOut.front() ? "\n" : "") << "left out: " << reason.message
                     << '\n';
    }
    report.fields["schedules"] = std::move(results);
    report.fields["left_out"] = std::move(reasons);
  }

  const Request &request;
  Report &report;
  dsl::Arguments shape;
  const bool ofLibrary;
  /// Read once the number of ranks is known.
  Costs model{0};
  std::vector<std::string> paramsUsed;
  /// The requirements of library schedules that this shape does not meet.
  std::vector<Diagnostic> leftOut;
  std::vector<ComparedSchedule> compared;
};

} // namespace

llvm::Error runCompare(const Request &request, Report &report) {
  return Comparison(request, report).run();
}

} // namespace schedc
