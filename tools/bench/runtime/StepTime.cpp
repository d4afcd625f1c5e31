#include "runtime/mesh/Streams.h"
#include "tools/bench/runtime/Benchmarks.h"

#include <ATen/ops/linear.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/randn.h>

namespace schedc::bench {
namespace {

Stage twoLayers(int64_t width, c10::Device device) {
  Stage stage;
  for (int layer = 0; layer < 2; ++layer) {
    stage.parameters.push_back(at::randn({width, width}, device).div(width).requires_grad_());
    stage.parameters.push_back(at::randn({width}, device).requires_grad_());
  }
  stage.forward = [weights = stage.parameters](const Tensors &in) {
    return Tensors{
        at::linear(at::linear(in[0], weights[0], weights[1]).relu(), weights[2], weights[3])};
  };
  return stage;
}

} // namespace

void stepTime(const std::vector<std::string> &arguments) {
  const Mesh mesh =
      Mesh::fromEnvironment({.device = c10::Device(arguments.at(1)), .timeout = Seconds(60)});
  const int microbatches = std::stoi(arguments.at(2));
  const int64_t width = std::stoi(arguments.at(4));
  const CompiledSchedule schedule(arguments.at(0),
                                  {.ranks = mesh.ranks(), .microbatches = microbatches});
  std::vector<Stage> stages(schedule.stagesOf(mesh.rank()).size());
  std::ranges::generate(stages, [&] { return twoLayers(width, mesh.device()); });
  Pipeline pipeline(schedule, mesh, stages, [](const Tensors &out, const Tensors &targets) {
    return at::mse_loss(out[0], targets[0]);
  });

  const at::Tensor data =
      at::randn({microbatches * std::stoi(arguments.at(3)), width}, mesh.device());
  const auto secondsPerStep = [&](int steps) {
    const Instant start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; ++step)
      pipeline.step({{data}, {data}});
    pipeline.parameters().front().grad().sum().item(); // Waits for the device.
    return since(start).count() / steps;
  };
  constexpr int warmUpSteps = 3;
  secondsPerStep(warmUpSteps);
  const double seconds = secondsPerStep(std::stoi(arguments.at(5)));
  if (mesh.rank() == 0)
    llvm::outs() << number(seconds) << '\n';
}

} // namespace schedc::bench
