// Shows each rank's tensors around scatterBatch and gatherResults, on 2 ranks x 2 replicas.

#include <schedc/Pipeline.h>
#include <schedc/Scatter.h>

#include <ATen/ops/arange.h>

#include <array>
#include <iostream>
#include <sstream>

namespace {

/// " name 1 2 3", or nothing for no tensors.
std::string show(const char *name, const schedc::Tensors &tensors) {
  std::ostringstream out;
  for (const at::Tensor &tensor : tensors)
    for (const at::Tensor &value : tensor.flatten().unbind())
      out << ' ' << value.item<float>();
  return tensors.empty() ? "" : std::string("   ") + name + out.str();
}

std::string show(const schedc::Batch &batch) {
  return show("inputs", batch.inputs) + show("targets", batch.targets);
}

std::string show(const schedc::StepResult &result) {
  schedc::Tensors outputs;
  for (const schedc::Tensors &microbatch : result.outputs)
    outputs.push_back(microbatch[0]);
  return show("outputs", outputs) + show("losses", result.losses) +
         (result.loss.defined() ? show("loss", {result.loss}) : "");
}

std::array<std::string, 4> runRank(const schedc::Mesh &mesh) {
  const schedc::CompiledSchedule schedule("forward-only", {.ranks = 2, .microbatches = 2});
  const schedc::Stage doubler{
      [](const schedc::Tensors &in) { return schedc::Tensors{in[0].mul(2)}; }};
  const auto gap = [](const schedc::Tensors &out, const schedc::Tensors &targets) {
    return targets[0].sub(out[0]).mean();
  };
  schedc::Pipeline pipeline(schedule, mesh, {doubler}, gap);

  const at::Tensor rows = at::arange(1, 5, at::kFloat);
  const bool isRoot = mesh.rank() == 0 && mesh.replica() == 0;
  const schedc::Batch whole = isRoot ? schedc::Batch{{rows}, {rows.mul(10)}} : schedc::Batch();

  const schedc::Batch mine = schedc::scatterBatch(mesh, schedule, whole);
  const schedc::StepResult result = pipeline.evaluate(mine);
  const schedc::StepResult all = schedc::gatherResults(mesh, schedule, result);
  return {show(whole), show(mine), show(result), show(all)};
}

} // namespace

int main() {
  std::array<std::array<std::string, 4>, 4> seen;
  schedc::runOnThreads(2, {.replicas = 2}, [&](const schedc::Mesh &mesh) {
    seen[2 * mesh.replica() + mesh.rank()] = runRank(mesh);
  });

  const std::array moments = {"before scatterBatch", "after scatterBatch", "before gatherResults",
                              "after gatherResults"};
  for (size_t moment = 0; moment < moments.size(); ++moment) {
    std::cout << moments[moment] << '\n';
    for (int place = 0; place < 4; ++place)
      std::cout << "  replica " << place / 2 << ", rank " << place % 2 << ':' << seen[place][moment]
                << '\n';
  }
}
