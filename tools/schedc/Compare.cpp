#include "simulator/Compare.h"

#include "dsl/Library.h"
#include "dsl/Parse.h"
#include "tools/common/TextTable.h"
#include "tools/schedc/Recutting.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Parallel.h"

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
    if (llvm::Error error = compareWaiting())
      return error;

    for (const auto &[name, value] : request.shape.params)
      if (!llvm::is_contained(paramsUsed, name))
        return refuse({Code::Usage, "none of these schedules has a param " + quote(name)});
    if (compared.empty() && !leftOut.empty())
      return refuse(std::move(leftOut.front()));
    // One schedule on the given stages is what `sim` shows, and no comparison.
    for (const auto &[name, cut] : cuts)
      if (compared.size() > 1 || cut.costs.stages.size() != recutter->given().stages.size())
        cut.warn(report.warnings);
    sortBestFirst(compared);
    print();
    return llvm::Error::success();
  }

private:
  struct Contender {
    std::string name;
    std::shared_ptr<const Source> source;
  };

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
    const bool hasFreeCopies = source->schedule().uses(Pass::Offload) &&
                               recutter->given().hostBandwidth == Costs::unlimited;
    if (ofLibrary && (source->schedule().isInference() || hasFreeCopies))
      return llvm::Error::success();

    waiting.push_back({name, std::make_shared<const Source>(std::move(*source))});
    // Searches for splits run side by side. With none to do, one schedule is held at a time.
    return recutter->model() ? llvm::Error::success() : compareWaiting();
  }

  llvm::Error compareWaiting() {
    std::vector<planner::Cut> found(waiting.size(), {Costs(0)});
    llvm::parallelFor(0, waiting.size(), [&](size_t index) {
      found[index] = recutter->cutFor(waiting[index].source);
    });
    for (const auto &[contender, cut] : llvm::zip(waiting, found)) {
      llvm::Expected<ComparedSchedule> entry =
          compareOn(contender.name, *contender.source, cut.costs, recutter->memoryLimit());
      if (!entry)
        return entry.takeError();
      // The estimator does not price the sum of a stage's gradients over its copies.
      if (cut.model && contender.source->shape().copies.empty())
        steps[contender.name] = cut.model->stepSeconds(entry->figures);
      compared.push_back(std::move(*entry));
      cuts.emplace(contender.name, std::move(cut));
    }
    waiting.clear();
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
    if (recutter)
      return llvm::Error::success();
    llvm::Expected<SourcePtr> file = openCosts(request);
    if (!file)
      return file.takeError();
    llvm::Expected<planner::Recutter> read =
        readRecutter(*file, own.ranks, sequences, request.memoryLimit);
    if (!read)
      return read.takeError();
    Costs given = read->given();
    if (llvm::Error error = applyMemoryUnit(request, given))
      return error;
    memoryUnit = given.memoryUnit;
    recutter = std::make_unique<planner::Recutter>(std::move(*read));
    report.fields["ranks"] = own.ranks;
    report.fields["microbatches"] = sequences;
    return llvm::Error::success();
  }

  /// Adds the two columns that only a known model has.
  void addModelFigures(const std::string &name, std::vector<std::string> &row,
                       llvm::json::Object &fields) const {
    const auto step = steps.find(name);
    row.push_back(step == steps.end() ? "-" : number(step->second, 6));
    if (step != steps.end())
      fields["step_seconds"] = step->second;
    const std::optional<planner::SplitModel> &model = cuts.at(name).model;
    row.push_back(model ? model->split.str() : "in proportion");
    if (model)
      fields["split"] = layersOf(model->split);
  }

  void print() const {
    const bool knowsModel = recutter && recutter->model();
    TextTable table("lrrrrrlrl");
    std::vector<std::string> heading = {"schedule",    "chunks",   "makespan", "bubble",
                                        "peak memory", "messages", "fits"};
    if (knowsModel)
      heading.insert(heading.end(), {"step s", "layers by stage"});
    table.addRow(std::move(heading));
    llvm::json::Array results;
    for (const auto &[name, chunks, figures, fits] : compared) {
      std::vector<std::string> row({name, std::to_string(chunks), number(figures.makespan(), 6),
                                    text("{0:P1}", figures.bubble()),
                                    sizeInWords(figures.peakMemory(), memoryUnit, 6),
                                    std::to_string(figures.messages), fits ? "yes" : "no"});
      llvm::json::Object fields{{"name", name},
                                {"chunks", chunks},
                                {"makespan", figures.makespan()},
                                {"span", figures.span()},
                                {"bubble", figures.bubble()},
                                {"peak_memory", figures.peakMemory()},
                                {"peak_host_memory", figures.peakHostMemory()},
                                {"messages", figures.messages},
                                {"fits", fits}};
      if (knowsModel)
        addModelFigures(name, row, fields);
      table.addRow(std::move(row));
      results.push_back(std::move(fields));
    }
    table.print(report.words());
    if (knowsModel && recutter->memoryLimit() != Costs::unlimited) {
      report.fields["memory_limit"] = recutter->memoryLimit();
      report.words() << text(
          "\nEach has its best split within {0}, or else the nearest to fitting.\n",
          sizeInWords(recutter->memoryLimit(), memoryUnit));
    }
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
  std::unique_ptr<planner::Recutter> recutter;
  Unit memoryUnit;
  std::vector<Contender> waiting;
  std::vector<std::string> paramsUsed;
  /// The requirements of library schedules that this shape does not meet.
  std::vector<Diagnostic> leftOut;
  std::vector<ComparedSchedule> compared;
  /// By the schedule's name.
  std::map<std::string, planner::Cut> cuts;
  std::map<std::string, double> steps;
};

} // namespace

llvm::Error runCompare(const Request &request, Report &report) {
  return Comparison(request, report).run();
}

} // namespace schedc
