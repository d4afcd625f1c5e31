#include "tools/common/CommandLine.h"

#include "compiler/formats/Numbers.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Looks for a near miss among the flags and commands that would have been understood.
std::string suggestionFor(const CLI::App &app, llvm::StringRef word) {
  std::vector<std::string> names;
  for (const CLI::App *command : app.get_subcommands([](const CLI::App *) { return true; }))
    names.push_back(command->get_name());
  for (const CLI::Option *option : app.get_options())
    for (const std::string &name : option->get_lnames())
      names.push_back("--" + name);
  return suggestion(word, std::vector<llvm::StringRef>(names.begin(), names.end()));
}

} // namespace

CLI::Option *addIntegerFlag(CLI::App &command, const std::string &names,
                            std::function<void(int64_t)> store, const std::string &help) {
  const auto take = [names, store = std::move(store)](const std::string &word) {
    store(orReject(readInteger(names, word)));
  };
  return command.add_option_function<std::string>(names, take, help)->type_name("N");
}

CLI::Option *addAmountFlag(CLI::App &command, const std::string &names, double &amount,
                           const std::string &help) {
  return addFlagReadBy(readAmount, command, names, amount, help)->type_name("X");
}

CLI::Option *addSizeFlag(CLI::App &command, const std::string &names, double &size,
                         const std::string &help) {
  return addFlagReadBy(readSize, command, names, size, help)->type_name("X");
}

void addShapeFlags(CLI::App &command, dsl::Arguments &shape, ShapeRanges *ranges) {
  const auto addCount = [&](const std::string &names, std::optional<int64_t> &count,
                            std::optional<IntegerRange> ShapeRanges::*range, const char *help) {
    if (!ranges) {
      addIntegerFlag(command, names, [&count](int64_t value) { count = value; }, help);
      return;
    }
    const auto take = [names, &count, range, ranges](const std::string &word) {
      const bool isRange = llvm::StringRef(word).contains("..");
      const auto [first, last] = llvm::StringRef(word).split("..");
      const IntegerRange given{orReject(readInteger(names, first)),
                               orReject(readInteger(names, isRange ? last : first))};
      if (given.last < given.first)
        throw CLI::ValidationError(names, quote(word) + " ends before it starts");
      count = given.first;
      ranges->*range = given;
      ranges->isWritten = ranges->isWritten || isRange;
    };
    command.add_option_function<std::string>(names, take, help)->type_name("N|A..B");
  };
  addCount("-p,--ranks", shape.ranks, &ShapeRanges::ranks, "Ranks in the pipeline");
  addCount("-m,--microbatches", shape.microbatches, &ShapeRanges::microbatches,
           "Microbatches in a step");
  addCount("-v,--chunks", shape.chunks, &ShapeRanges::chunks,
           "Stages on each rank (1 for the linear placement, else 2)");
  const auto define = [&](const std::vector<std::string> &definitions) {
    for (const llvm::StringRef definition : definitions) {
      if (!definition.contains('='))
        throw CLI::ValidationError("-D", "expected NAME=VALUE, found " + quote(definition));
      const auto [name, value] = definition.split('=');
      shape.params[name.str()] = orReject(readInteger("-D", value));
    }
  };
  command
      .add_option_function<std::vector<std::string>>("-D", define, "Sets a param of a .sched file")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

llvm::Expected<bool> parseCommandLine(CLI::App &app, llvm::ArrayRef<const char *> words,
                                      Report &report) {
  report.isJson = llvm::any_of(words, [](llvm::StringRef word) { return word == "--json"; });
  app.set_version_flag("--version", app.get_name() + " " SCHEDC_VERSION);
  try {
    app.parse(static_cast<int>(words.size()), words.data());
    return true;
  } catch (const CLI::Success &request) {
    app.exit(request);
    report.isSilent = true;
    return false;
  } catch (const CLI::ParseError &mistake) {
    const CLI::App &command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
    const std::vector<std::string> extras = command.remaining();
    const std::string message = extras.empty() ? printable(mistake.what())
                                               : "unexpected " + quote(extras.front()) +
                                                     suggestionFor(command, extras.front());
    const std::string prefix = &command == &app ? "" : app.get_name() + " ";
    return refuse(Diagnostic{Code::Usage, message}.note(
        text("see `{0}{1} --help`", prefix, command.get_name())));
  }
}

int runProgram(int argc, const char **argv,
               llvm::function_ref<llvm::Error(llvm::ArrayRef<const char *>, Report &)> run) {
  // LLVM's containers would abort instead.
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { throw std::bad_alloc(); });
  Report report;
  try {
    return report.finish(run({argv, static_cast<size_t>(argc)}, report));
  } catch (const std::bad_alloc &) {
    return report.finish(refuse({Code::Limit, "out of memory"}));
  } catch (const std::exception &failure) {
    return report.finish(refuse({Code::Runtime, printable(failure.what())}));
  }
}

} // namespace schedc
