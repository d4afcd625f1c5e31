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
        files, [](const auto &each) { return kindOf(*each.second) != SourceKind::Script; });
    for (const auto &[name, file] : files)
      if (llvm::Error error = add(name, file))
        return error;

    for (const auto &[name, value] : request.shape.params)
      if (!llvm::is_contained(paramsUsed, name))
        return refuse({Code::Usage, "none of these schedules has a param " + quote(name)});
    rankContenders(contenders);
    print();
    return llvm::Error::success();
  }

private:
  /// `-v` and `-D` go to the schedules that can take them.
  llvm::Expected<dsl::Arguments> argumentsFor(const SourcePtr &file) {
    dsl::Arguments arguments{shape.ranks, shape.microbatches};
    if (kindOf(*file) != SourceKind::Script)
      return arguments;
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
    return arguments;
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
    if (!source)
      return source.takeError();
    if (ofLibrary && source->schedule().isInference())
      return llvm::Error::success();

    shape.ranks = source->shape().ranks;
    shape.microbatches = source->shape().microbatches;
    if (model.stages.empty()) {
      llvm::Expected<Costs> costs =
          loadCosts(request.costsPath, source->shape().ranks, ListLength::Any);
      if (!costs)
        return costs.takeError();
      model = std::move(*costs);
      report.fields["ranks"] = source->shape().ranks;
      report.fields["microbatches"] = source->shape().microbatches;
    }
    llvm::Expected<Contender> contender = enter(name, *source, model, request.memoryLimit);
    if (!contender)
      return contender.takeError();
    contenders.push_back(std::move(*contender));
    return llvm::Error::success();
  }

  void print() const {
    TextTable table("lrrrrrl");
    table.addRow({"schedule", "chunks", "makespan", "bubble", "peak memory", "messages", "fits"});
    llvm::json::Array results;
    for (const auto &[name, chunks, figures, fits] : contenders) {
      table.addRow({name, std::to_string(chunks), number(figures.makespan(), 6),
                    text("{0:P1}", figures.bubble()), number(figures.peakMemory(), 6),
                    std::to_string(figures.messages), fits ? "yes" : "no"});
      results.push_back(llvm::json::Object{{"name", name},
                                           {"chunks", chunks},
                                           {"makespan", figures.makespan()},
                                           {"span", figures.span()},
                                           {"bubble", figures.bubble()},
                                           {"peak_memory", figures.peakMemory()},
                                           {"messages", figures.messages},
                                           {"fits", fits}});
    }
    table.print(report.words());
    report.fields["schedules"] = std::move(results);
  }

  const Request &request;
  Report &report;
  dsl::Arguments shape;
  const bool ofLibrary;
  /// Read once the number of ranks is known.
  Costs model{0};
  std::vector<std::string> paramsUsed;
  std::vector<Contender> contenders;
};

} // namespace

llvm::Error runCompare(const Request &request, Report &report) {
  return Comparison(request, report).run();
}

} // namespace schedc
