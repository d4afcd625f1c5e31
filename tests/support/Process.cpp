#include "tests/support/Process.h"

#include <csignal>
#include <unistd.h>

namespace schedc::test {

llvm::json::Object Outcome::json() const {
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(out);
  if (!value)
    throw std::runtime_error(llvm::toString(value.takeError()) + " in:\n" + out + err);
  if (!value->getAsObject())
    throw std::runtime_error("not an object: " + out);
  return std::move(*value->getAsObject());
}

Process::Process(const Words &command, const Environment &added) {
  Words variables;
  for (const auto &[name, value] : added)
    variables.push_back((llvm::Twine(name) + "=" + value).str());
  for (char **entry = environ; *entry; ++entry)
    if (!added.contains(llvm::StringRef(*entry).split('=').first.str()))
      variables.emplace_back(*entry);

  const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName(command.front());
  if (!program)
    throw std::runtime_error("cannot find " + command.front());
  const std::string out = folder.write("out", "");
  const std::string err = folder.write("err", "");
  const std::vector<llvm::StringRef> words(command.begin(), command.end());
  const std::vector<llvm::StringRef> environment(variables.begin(), variables.end());
  std::string why;
  info = llvm::sys::ExecuteNoWait(*program, words, environment, {llvm::StringRef(), out, err}, 0,
                                  &why);
  if (info.Pid == 0)
    throw std::runtime_error("cannot run " + *program + ": " + why);
}

Process::~Process() {
  if (hasEnded)
    return;
  signal(SIGKILL);
  llvm::sys::Wait(info, std::nullopt);
}

void Process::signal(int number) const { kill(info.Pid, number); }

Outcome Process::wait(unsigned seconds) {
  const int status = llvm::sys::Wait(info, seconds).ReturnCode;
  hasEnded = true;
  return {status, outSoFar(), readAll(folder.path("err"))};
}

Outcome runSchedc(Words arguments, const Environment &added) {
  arguments.insert(arguments.begin(), programPath("schedc"));
  return run(arguments, added);
}

} // namespace schedc::test
