#include "runtime/execute/SavedTensors.h"

#include "runtime/Errors.h"
#include "runtime/execute/Ownership.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

namespace schedc {
namespace {

thread_local const Pack *currentPack = nullptr;

class PackHooks final : public torch::autograd::SavedVariableHooks {
public:
  explicit PackHooks(const Pack &pack) : pack(pack) {}

  void call_pack_hook(const at::Tensor &tensor) override { unpack = pack(tensor); }
  at::Tensor call_unpack_hook() override { return unpack(); }

private:
  /// Autograd packs as soon as it has made the hooks.
  const Pack &pack;
  Unpack unpack;
};

/// Autograd asks its engine for the hooks, which is how Python supplies them too.
class EngineWithHooks final : public torch::autograd::Engine {
public:
  static torch::autograd::Engine &instance() {
    static EngineWithHooks engine;
    return engine;
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return currentPack ? std::make_unique<PackHooks>(*currentPack) : nullptr;
  }
};

/// As the program starts, since the engine must not change under a backward on another thread. One
/// that a language has put in place stays.
const bool isEngineOffered = [] {
  using torch::autograd::Engine;
  if (typeid(Engine::get_default_engine()) == typeid(Engine))
    torch::autograd::set_default_engine_stub(EngineWithHooks::instance);
  return true;
}();

} // namespace

void runWithPack(const Pack &pack, llvm::function_ref<void()> body) {
  if (!isEngineOffered ||
      typeid(torch::autograd::Engine::get_default_engine()) != typeid(EngineWithHooks))
    throwUsage("a C++ stage cannot be recomputed or offloaded in a process that has another "
               "autograd engine, such as Python's: use the Python package there");
  const llvm::SaveAndRestore inCharge(currentPack, &pack);
  body();
}

Pack discardingPack(int stage) {
  return [stage](const at::Tensor &) {
    return [stage]() -> at::Tensor {
      throwUsage("stage {0} runs a backward of its own, so it cannot be recomputed: its F keeps "
                 "nothing to differentiate with. Give it no R",
                 stage);
    };
  };
}

struct SavedTensors::Entry {
  /// A tensor of our own over the same memory, so that the count of its owners tells who else has
  /// it.
  at::Tensor alias;
  c10::VariableVersion writes;
  uint32_t writesWhenSaved;
};

Pack SavedTensors::pack(int stage) {
  entries = std::make_shared<Entries>();
  return [stage, entries = entries](const at::Tensor &tensor) -> Unpack {
    const c10::VariableVersion &writes = torch::autograd::impl::version_counter(tensor);
    auto entry = std::make_shared<const Entry>(
        Entry{tensor.variable_data(), writes, writes.current_version()});
    entries->push_back(entry);
    return [stage, entry = std::move(entry)] {
      if (entry->writes.current_version() != entry->writesWhenSaved)
        throwUsage("a tensor that stage {0} needs for its backward, {1}, has been modified by an "
                   "inplace operation",
                   stage, PayloadSpec({entry->alias}).str());
      return entry->alias;
    };
  };
}

std::vector<c10::Storage> SavedTensors::ownStorages(c10::Device device) const {
  llvm::MapVector<const c10::StorageImpl *, std::pair<const c10::Storage *, size_t>> owners;
  for (const std::weak_ptr<const Entry> &weak : *entries) {
    const std::shared_ptr<const Entry> entry = weak.lock();
    if (!entry || !hasOwnStorage(entry->alias) || entry->alias.device() != device)
      continue;
    auto &[storage, count] = owners[entry->alias.storage().unsafeGetStorageImpl()];
    storage = &entry->alias.storage();
    ++count;
  }
  std::vector<c10::Storage> own;
  for (const auto &[storage, count] : llvm::make_second_range(owners))
    // Memory that cannot be resized is borrowed, as from NumPy.
    if (storage->use_count() == count && storage->resizable() && storage->nbytes() > 0)
      own.push_back(*storage);
  return own;
}

} // namespace schedc
