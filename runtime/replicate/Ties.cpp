#include "runtime/replicate/Ties.h"

#include "runtime/execute/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <ATen/ops/empty_like.h>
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

} // namespace

Ties::Ties(Mesh::Impl &mesh, const std::map<int, Stage> &stages) : mesh(mesh) {
  for (const auto &[number, stage] : stages)
    for (const auto &[name, parameter] : stage.tied)
      if (!ties.emplace(printable(name), Tie{parameter}).first->second.parameter.is_same(parameter))
        throwUsage("stages of one rank must share one tensor for the tied weight {0}", quote(name));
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
  const std::vector<std::string> notes = mesh.exchangeNotes(
      mesh.pipeline, text("{0}", llvm::json::Value(std::move(own))), "comparing tied weights");

  for (int rank = 0; rank < mesh.pipeline.size; ++rank) {
    const auto theirs = llvm::cantFail(
        llvm::json::parse<std::map<std::string, std::vector<std::string>>>(notes[rank]));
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
  const Group &pipeline = mesh.pipeline;
  const at::Tensor mine = own.contiguous();
  Tensors all;
  for (const int holder : tie.holders) {
    const at::Tensor &theirs =
        all.emplace_back(holder == pipeline.self ? mine : at::empty_like(mine));
    if (holder == pipeline.self)
      continue;
    mesh.communicateNow(Activity::with(pipeline, holder, "exchanging a tied weight"),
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

void Ties::sumGradients() const {
  const c10::NoGradGuard noGradients;
  for (const auto &[name, tie] : ties) {
    if (tie.holders.size() < 2 || !tie.parameter.requires_grad())
      continue;
    at::Tensor &gradient = tie.parameter.mutable_grad();
    if (!gradient.defined())
      gradient = at::zeros_like(tie.parameter);
    const Tensors terms = exchange(tie, gradient);
    at::Tensor sum = terms.front();
    for (const at::Tensor &term : llvm::drop_begin(terms))
      sum = sum.add(term);
    gradient.copy_(sum);
  }
}

} // namespace schedc
