// A complete pipeline-parallel trainer. Start it with any number of processes:
//
//   torchrun --no-python --nproc-per-node 2 build/bin/example-trainer [cuda]

#include <schedc/Pipeline.h>

#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <iostream>

namespace {

constexpr int width = 32;

schedc::Stage makeStage(torch::Device device) {
  torch::nn::Linear up(width, 4 * width);
  torch::nn::Linear down(4 * width, width);
  up->to(device);
  down->to(device);
  const auto forward = [=](const schedc::Tensors &inputs) mutable {
    return schedc::Tensors{inputs[0] + down(up(inputs[0]).relu())};
  };
  return {forward, {up->weight, up->bias, down->weight, down->bias}};
}

void train(const schedc::Mesh &mesh) {
  // Throws, with the cycle, if the schedule could deadlock.
  const schedc::CompiledSchedule schedule("zbv", {.ranks = mesh.ranks(), .microbatches = 8});

  // A rank builds only its own stages.
  std::vector<schedc::Stage> stages;
  for (const int stage : schedule.stagesOf(mesh.rank())) {
    torch::manual_seed(stage);
    stages.push_back(makeStage(mesh.device()));
  }
  const auto loss = [](const schedc::Tensors &outputs, const schedc::Tensors &targets) {
    return torch::mse_loss(outputs[0], targets[0]);
  };
  schedc::Pipeline pipeline(schedule, mesh, stages, loss);
  torch::optim::Adam optimizer(pipeline.parameters(), 3e-3);

  torch::manual_seed(0); // The first and the last stage must see the same data.
  for (int step = 0; step <= 100; ++step) {
    const torch::Tensor x = torch::randn({64, width}).to(mesh.device());
    optimizer.zero_grad();
    const schedc::StepResult result = pipeline.step({.inputs = {x}, .targets = {0.5 * x}});
    pipeline.clipGradientNorm(1.0);
    optimizer.step();
    if (result.loss.defined() && step % 20 == 0)
      std::cout << "step " << step << ": loss " << result.loss.item<float>() << '\n';
  }
}

} // namespace

int main(int argc, char **argv) {
  try {
    train(schedc::Mesh::fromEnvironment({.device = torch::Device(argc > 1 ? argv[1] : "cpu")}));
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
