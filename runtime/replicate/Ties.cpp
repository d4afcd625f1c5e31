#include "runtime/replicate/Ties.h"

#include "runtime/control/Agreement.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <random>

namespace schedc {
namespace {

/// Equal only for the very same tensor in the very same process.
std::string identityOf(const at::Tensor &tensor) {
  static const unsigned process = std::random_device()();
  return text("{0}/{1}", process, static_cast<const void *>(tensor.unsafeGetTensorImpl()));
}

/// The sum of its bit patterns, which is exact in any order.
at::Tensor checksumOf(const at::Tensor &weight) {
  const size_t width = weight.element_size();
  const at::ScalarType bits = width == 1 ? at::kChar : width == 2 ? at::kShort : at::kInt;
  return weight.detach().reshape({-1}).view(bits).sum(at::kLong);
}

[[noreturn]] void throwApart(const std::string &weight, int rank, int other, const char *how) {
  throwUsage("{0} has come apart: its copies on ranks {1} and {2} {3}. Load, freeze, clip and "
             "update all copies alike, or make a new pipeline",
             weight, rank, other, how);
}

} // namespace

std::string Ties::Tie::describe(const std::string &name) const {
  return isNamed ? text("the tied weight {0} of stage {1}", quote(name), stage) : name;
}

Ties::Ties(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const RanksOfCopies &copies)
    : mesh(mesh) {
  addNamed(stages);
  for (const auto &[number, ranks] : copies) {
    for (const auto &[index, parameter] : llvm::enumerate(stages.at(number).parameters)) {
      if (!parameter.defined() || contains(parameter))
        continue;
      const Tie tie{parameter, number, /*isJoined=*/true, {}, /*isNamed=*/false};
      const auto [entry, isNew] =
          ties.emplace(text("parameter {0} of stage {1}", index, number), tie);
      if (!isNew)
        throwUsage("the name {0} is taken: give that tied weight another", quote(entry->first));
      entryOf[parameter.unsafeGetTensorImpl()] = &*entry;
    }
  }
  findHolders();
  for (const auto &[number, ranks] : copies)
    checkEveryCopyHolds(number, stages.at(number), ranks);

  const c10::NoGradGuard noGradients;
  for (const auto &[name, tie] : ties) {
    mesh.connect(mesh.pipeline, {tie.holders.begin(), tie.holders.end()});
    tie.parameter.copy_(exchange(tie.holders, tie.parameter.detach()).front());
  }
}

void Ties::addNamed(const std::map<int, Stage> &stages) {
  // A trainer that names its ties may be run unsplit too.
  const bool isWholeModel = mesh.pipeline.size == 1 && stages.size() == 1;
  for (const auto &[number, stage] : stages) {
    for (const auto &[name, parameter] : stage.tied) {
      const auto [entry, isNew] = ties.emplace(printable(name), Tie{parameter, number, false});
      if (isNew && contains(parameter)) // Its gradient would be summed twice.
        throwUsage("stage {0} ties a weight as {1} that has another name already: use one name "
                   "for all its copies",
                   number, quote(name));
      Tie &tie = entry->second;
      if (!tie.parameter.is_same(parameter))
        throwUsage("stages of one rank must share one tensor for the tied weight {0}", quote(name));
      tie.isJoined = !isNew || isWholeModel || stage.tiedWithin.contains(name);
      entryOf[parameter.unsafeGetTensorImpl()] = &*entry;
    }
  }
}

void Ties::checkEveryCopyHolds(int number, const Stage &stage,
                               const std::vector<int> &ranks) const {
  for (const at::Tensor &parameter : stage.parameters) {
    const Entry *entry = entryOf.lookup(parameter.unsafeGetTensorImpl());
    for (const int rank : ranks)
      if (entry && !llvm::is_contained(entry->second.holders, rank))
        throwUsage("the copy of stage {0} on rank {1} lacks {2}. Copies must list the same "
                   "parameters in the same order, and name as tied any that another stage shares",
                   number, rank, entry->second.describe(entry->first));
  }
}

void Ties::findHolders() {
  enum Fact : uint8_t { Spec, Identity, HoldingStage };
  llvm::json::Object own;
  for (const auto &[name, tie] : ties)
    own[name] = llvm::json::Array{PayloadSpec({tie.parameter}).str(), identityOf(tie.parameter),
                                  tie.isJoined ? "several" : std::to_string(tie.stage)};
  const std::vector<std::string> notices =
      exchangeNotices(mesh.pipeline, text("{0}", llvm::json::Value(std::move(own))),
                      "comparing tied weights", mesh.activity);

  std::vector<std::string> allNames;
  for (int rank = 0; rank < mesh.pipeline.size; ++rank) {
    const auto theirs = llvm::cantFail(
        llvm::json::parse<std::map<std::string, std::vector<std::string>>>(notices[rank]));
    llvm::append_range(allNames, llvm::make_first_range(theirs));
    for (auto &[name, tie] : ties) {
      const auto found = theirs.find(name);
      if (found == theirs.end())
        continue;
      const std::string subject = tie.isNamed ? "the tied weight " + quote(name) : name;
      if (const std::string mine = PayloadSpec({tie.parameter}).str(); found->second[Spec] != mine)
        throwUsage("{0} is {1} here, but {2} on rank {3}", subject, mine, found->second[Spec],
                   rank);
      if (rank != mesh.pipeline.self && found->second[Identity] == identityOf(tie.parameter))
        throwUsage("{0} is the same tensor as on rank {1}: give each rank a copy", subject, rank);
      tie.holders.push_back(rank);
      // The copies of one stage hold it anyway, so a name that only they have joins nothing.
      tie.isJoined = tie.isJoined || found->second[HoldingStage] != std::to_string(tie.stage);
    }
  }

  for (const auto &[name, tie] : ties) {
    if (tie.isJoined)
      continue;
    std::erase(allNames, name);
    throwUsage("the tied weight {0} of stage {1} joins nothing: give its other copy the same name "
               "in that copy's stage{2}",
               quote(name), tie.stage,
               suggestion(name, std::vector<llvm::StringRef>(allNames.begin(), allNames.end())));
  }
}

bool Ties::contains(const at::Tensor &parameter) const {
  return entryOf.count(parameter.unsafeGetTensorImpl()) != 0;
}

bool Ties::isCopy(const at::Tensor &parameter) const {
  const Entry *entry = entryOf.lookup(parameter.unsafeGetTensorImpl());
  return entry && entry->second.holders.front() != mesh.pipeline.self;
}

Tensors Ties::exchange(const std::vector<int> &holders, const at::Tensor &own) const {
  Group &pipeline = mesh.pipeline;
  const at::Tensor mine = own.contiguous();
  Tensors all;
  for (const int holder : holders) {
    const at::Tensor &theirs =
        all.emplace_back(holder == pipeline.self ? mine : at::empty_like(mine));
    if (holder == pipeline.self)
      continue;
    mesh.communicateInTurn(pipeline, Activity::with(pipeline, holder, "exchanging a tied weight"),
                           [&pipeline, holder, mine, theirs] {
                             if (pipeline.self < holder)
                               pipeline.transport->send(mine, holder);
                             pipeline.transport->receive(theirs, holder);
                             if (pipeline.self > holder)
                               pipeline.transport->send(mine, holder);
                           });
  }
  return all;
}

void Ties::beginStep() const {
  for (const auto &[name, tie] : ties)
    if (isCopy(tie.parameter) && tie.parameter.grad().defined())
      tie.parameter.grad().zero_();
}

std::vector<bool> Ties::compareCopies(const std::vector<const Entry *> &entries) const {
  const std::vector<int> &holders = entries.front()->second.holders;
  enum Fact : uint8_t { IsTrained, HasGradient, FactCount };
  std::string own;
  std::vector<bool> hasGradient;
  Tensors checksums;
  std::vector<std::string> names;
  for (const Entry *entry : entries) {
    const at::Tensor &parameter = entry->second.parameter;
    own += {parameter.requires_grad() ? 'y' : 'n', parameter.grad().defined() ? 'y' : 'n'};
    hasGradient.push_back(parameter.grad().defined());
    checksums.push_back(checksumOf(parameter));
    names.push_back(entry->second.describe(entry->first));
  }
  const auto others =
      llvm::make_filter_range(holders, [&](int holder) { return holder != mesh.pipeline.self; });
  for (const int holder : others)
    mesh.pipeline.mailbox->send(holder, Mailbox::Topic::Tie, own);
  for (const int holder : others) {
    const std::string theirs = mesh.receiveNotice(
        Activity::with(mesh.pipeline, holder, "comparing a tied weight"), Mailbox::Topic::Tie);
    const auto [lower, higher] = std::minmax(holder, mesh.pipeline.self);
    for (size_t index = 0; index < entries.size(); ++index) {
      const size_t facts = index * FactCount;
      if (theirs[facts + IsTrained] != own[facts + IsTrained])
        throwApart(names[index], lower, higher, "are not both frozen");
      hasGradient[index] = hasGradient[index] || theirs[facts + HasGradient] == 'y';
    }
  }

  mesh.pipeline.streams->readLater(at::stack(exchange(holders, at::stack(checksums))),
                                   [names = std::move(names), holders](const at::Tensor &byHolder) {
                                     const auto sums = byHolder.accessor<int64_t, 2>();
                                     for (int64_t copy = 1; copy < sums.size(0); ++copy)
                                       for (int64_t weight = 0; weight < sums.size(1); ++weight)
                                         if (sums[copy][weight] != sums[0][weight])
                                           throwApart(names[weight], holders.front(), holders[copy],
                                                      "differ");
                                   });
  return hasGradient;
}

void Ties::sumGradients() const {
  const c10::NoGradGuard noGradients;
  // The order of the lists of holders is the same on all ranks, so no two wait for each other.
  std::map<std::vector<int>, std::vector<const Entry *>> byHolders;
  for (const Entry &entry : ties)
    if (entry.second.holders.size() > 1)
      byHolders[entry.second.holders].push_back(&entry);
  for (const auto &[holders, entries] : byHolders) {
    const std::vector<bool> hasGradient = compareCopies(entries);
    for (const auto &[index, entry] : llvm::enumerate(entries))
      if (hasGradient[index] && entry->second.parameter.requires_grad())
        sumGradient(entry->second);
  }
}

void Ties::sumGradient(const Tie &tie) const {
  at::Tensor &gradient = tie.parameter.mutable_grad();
  if (!gradient.defined())
    gradient = at::zeros_like(tie.parameter);
  else if (gradient.is_sparse()) // As from an embedding, whose head makes the sum dense anyway.
    gradient = gradient.to_dense();
  const Tensors terms = exchange(tie.holders, gradient);
  at::Tensor sum = terms.front();
  for (const at::Tensor &term : llvm::drop_begin(terms))
    sum = sum.add(term);
  gradient.copy_(sum);
}

} // namespace schedc
