#include "runtime/replicate/Ties.h"

#include "runtime/control/Agreement.h"
#include "runtime/transport/Layout.h"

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

[[noreturn]] void throwApart(const std::string &name, int stage, int rank, int other,
                             const char *how) {
  throwUsage("the tied weight {0} of stage {1} has come apart: its copies on ranks {2} and {3} "
             "{4}. Load, freeze, clip and update all copies alike, or make a new pipeline",
             quote(name), stage, rank, other, how);
}

} // namespace

Ties::Ties(Mesh::Impl &mesh, const std::map<int, Stage> &stages) : mesh(mesh) {
  // A trainer that names its ties may be run unsplit too.
  const bool isWholeModel = mesh.pipeline.size == 1 && stages.size() == 1;
  for (const auto &[number, stage] : stages) {
    for (const auto &[name, parameter] : stage.tied) {
      const bool isNew = !ties.contains(printable(name));
      if (isNew && contains(parameter)) // Its gradient would be summed twice.
        throwUsage("stage {0} ties a weight as {1} that has another name already: use one name "
                   "for all its copies",
                   number, quote(name));
      Tie &tie = ties.emplace(printable(name), Tie{parameter, number, false}).first->second;
      if (!tie.parameter.is_same(parameter))
        throwUsage("stages of one rank must share one tensor for the tied weight {0}", quote(name));
      tie.isJoinedHere = !isNew || isWholeModel || stage.tiedWithin.contains(name);
    }
  }
  findHolders();

  const c10::NoGradGuard noGradients;
  for (const auto &[name, tie] : ties) {
    mesh.connect(mesh.pipeline, {tie.holders.begin(), tie.holders.end()});
    tie.parameter.copy_(exchange(tie, tie.parameter.detach()).front());
  }
}

void Ties::findHolders() {
  llvm::json::Object own;
  for (const auto &[name, tie] : ties)
    own[name] = llvm::json::Array{Layout({tie.parameter}).str(), identityOf(tie.parameter)};
  const std::vector<std::string> notes =
      exchangeNotes(mesh.pipeline, text("{0}", llvm::json::Value(std::move(own))),
                    "comparing tied weights", mesh.activity);

  std::vector<std::string> allNames;
  for (int rank = 0; rank < mesh.pipeline.size; ++rank) {
    const auto theirs = llvm::cantFail(
        llvm::json::parse<std::map<std::string, std::vector<std::string>>>(notes[rank]));
    llvm::append_range(allNames, llvm::make_first_range(theirs));
    for (auto &[name, tie] : ties) {
      const auto found = theirs.find(name);
      if (found == theirs.end())
        continue;
      if (const std::string mine = Layout({tie.parameter}).str(); found->second.front() != mine)
        throwUsage("the tied weight {0} is {1} here, but {2} on rank {3}", quote(name), mine,
                   found->second.front(), rank);
      if (rank != mesh.pipeline.self && found->second.back() == identityOf(tie.parameter))
        throwUsage("the tied weight {0} is the same tensor as on rank {1}: give each rank a copy",
                   quote(name), rank);
      tie.holders.push_back(rank);
    }
  }

  for (const auto &[name, tie] : ties) {
    if (tie.holders.size() > 1 || tie.isJoinedHere)
      continue;
    std::erase(allNames, name);
    throwUsage("the tied weight {0} of stage {1} joins nothing: give its other copy the same name "
               "in that copy's stage{2}",
               quote(name), tie.stage,
               suggestion(name, std::vector<llvm::StringRef>(allNames.begin(), allNames.end())));
  }
}

bool Ties::contains(const at::Tensor &parameter) const {
  return llvm::any_of(ties,
                      [&](const auto &each) { return each.second.parameter.is_same(parameter); });
}

bool Ties::isCopy(const at::Tensor &parameter) const {
  return llvm::any_of(ties, [&](const auto &each) {
    return each.second.parameter.is_same(parameter) &&
           each.second.holders.front() != mesh.pipeline.self;
  });
}

Tensors Ties::exchange(const Tie &tie, const at::Tensor &own) const {
  Group &pipeline = mesh.pipeline;
  const at::Tensor mine = own.contiguous();
  Tensors all;
  for (const int holder : tie.holders) {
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

bool Ties::compareCopies(const std::string &name, const Tie &tie) const {
  enum Fact : uint8_t { IsTrained, HasGradient };
  const std::string own = {tie.parameter.requires_grad() ? 'y' : 'n',
                           tie.parameter.grad().defined() ? 'y' : 'n'};
  const auto others = llvm::make_filter_range(
      tie.holders, [&](int holder) { return holder != mesh.pipeline.self; });
  for (const int holder : others)
    mesh.pipeline.mailbox->send(holder, Mailbox::Topic::Tie, own);
  bool hasGradient = own[HasGradient] == 'y';
  for (const int holder : others) {
    const std::string theirs = mesh.receiveNote(
        Activity::with(mesh.pipeline, holder, "comparing a tied weight"), Mailbox::Topic::Tie);
    const auto [lower, higher] = std::minmax(holder, mesh.pipeline.self);
    if (theirs[IsTrained] != own[IsTrained])
      throwApart(name, tie.stage, lower, higher, "are not both frozen");
    hasGradient = hasGradient || theirs[HasGradient] == 'y';
  }

  mesh.pipeline.streams->readLater(
      at::stack(exchange(tie, checksumOf(tie.parameter))),
      [name, stage = tie.stage, holders = tie.holders](const at::Tensor &checksums) {
        const auto *sums = checksums.const_data_ptr<int64_t>();
        for (size_t copy = 1; copy < holders.size(); ++copy)
          if (sums[copy] != sums[0])
            throwApart(name, stage, holders.front(), holders[copy], "differ");
      });
  return hasGradient;
}

void Ties::sumGradients() const {
  const c10::NoGradGuard noGradients;
  for (const auto &[name, tie] : ties) {
    if (tie.holders.size() < 2 || !compareCopies(name, tie) || !tie.parameter.requires_grad())
      continue;
    at::Tensor &gradient = tie.parameter.mutable_grad();
    if (!gradient.defined())
      gradient = at::zeros_like(tie.parameter);
    else if (gradient.is_sparse()) // As from an embedding, whose head makes the sum dense anyway.
      gradient = gradient.to_dense();
    const Tensors terms = exchange(tie, gradient);
    at::Tensor sum = terms.front();
    for (const at::Tensor &term : llvm::drop_begin(terms))
      sum = sum.add(term);
    gradient.copy_(sum);
  }
}

} // namespace schedc
