#include "tools/schedc/TrainingFlags.h"

namespace schedc {

using planner::Flag;

void addFlags(CLI::App &command, const planner::Flags &flags) {
  for (const Flag &flag : flags) {
    const auto take = [store = flag.store](const std::string &word) {
      llvm::Error error = attempt([&] { store(word); });
      if (!error)
        return;
      Diagnostic mistake = diagnosticOf(std::move(error));
      mistake.notes.insert(mistake.notes.begin(), mistake.message);
      throw CLI::ValidationError(llvm::join(mistake.notes, "; "));
    };
    if (flag.form == Flag::Form::Switch) {
      command.add_flag_function(
          text("{0},!--no-{1}", flag.name, flag.name.substr(2)),
          [take](int64_t times) { take(times > 0 ? "true" : "false"); }, flag.help);
      continue;
    }
    command.add_option_function<std::string>(flag.name, take, flag.help)
        ->type_name(flag.valueName)
        ->expected(flag.form == Flag::Form::OptionalValue ? 0 : 1, 1);
  }
}

} // namespace schedc
