// What crosses a boundary behaves as if there were none, or the step says why it cannot.

#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>

namespace schedc::test {
namespace {

using Forward = std::function<Tensors(const Tensors &inputs, const Tensors &weights)>;

/// Stages with two weights of shape [3] each. Microbatch i is one row with the value i + 1.
class Chain {
public:
  Chain(const Mesh &mesh, const std::vector<Forward> &forwards) : mesh(mesh) {
    const at::TensorOptions options = at::TensorOptions(mesh.device()).dtype(at::kDouble);
    rows = at::arange(1, 1 + microbatches, options).view({-1, 1}).repeat({1, 3});
    for (std::vector<Stage> *stages : {&split, &unsplit}) {
      for (const Forward &forward : forwards) {
        const Tensors weights = {at::arange(2, 5, options).requires_grad_(),
                                 at::arange(5, 8, options).requires_grad_()};
        stages->push_back({[=](const Tensors &in) { return forward(in, weights); }, weights});
      }
    }
  }

  void expectTrainsLikeUnsplit(const std::string &csv, const PipelineOptions &base = {}) const {
    const CompiledSchedule schedule = compileCsv(csv);
    std::vector<Stage> own;
    std::vector<Stage> expected;
    for (const int stage : schedule.stagesOf(mesh.rank())) {
      own.push_back(split[stage]);
      expected.push_back(unsplit[stage]);
    }
    PipelineOptions options = base;
    options.reduction = Reduction::Sum;
    const Loss loss = [](const Tensors &out, const Tensors &) { return out[0].square().sum(); };
    Pipeline(schedule, mesh, own, loss, options).step({{rows}});
    at::Tensor total = at::zeros({}, rows.options());
    for (const Batch &batch : schedc::split({{rows}}, microbatches))
      total = total.add(loss(joinLayers(unsplit, 1)[0].forward(batch.inputs), {}));
    total.backward();
    EXPECT_LE(models::gradientError(models::parametersOf(own), models::parametersOf(expected)),
              tolerance)
        << csv;
  }

private:
  static constexpr int microbatches = 2;

  const Mesh &mesh;
  at::Tensor rows;
  std::vector<Stage> split;
  std::vector<Stage> unsplit;
};

/// Two stages on two ranks or on one, with whole backwards and with every W at the end.
std::vector<std::string> schedulesFor(const Mesh &mesh) {
  if (mesh.ranks() == 2)
    return {"0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1", "0F0,0F1,0I0,0I1,0W0,0W1\n1F0,1I0,1F1,1I1,1W0,1W1"};
  return {"0F0,1F0,0F1,1F1,1B0,1B1,0B0,0B1", "0F0,1F0,0F1,1F1,1I0,0I0,1I1,0I1,1W0,1W1,0W0,0W1"};
}

Tensors scaleByFirst(const Tensors &in, const Tensors &weights) { return {in[0].mul(weights[0])}; }

void expectBoundariesDoNotShow(const Mesh &mesh) {
  const Forward withSideLoss = [](const Tensors &in, const Tensors &weights) {
    in[0].mul(weights[1]).sum().backward({}, /*retain_graph=*/true);
    return scaleByFirst(in, weights);
  };
  // The weights' gradients take over the memory of the input's, and are added to later.
  const Forward addsTable = [](const Tensors &in, const Tensors &weights) {
    return Tensors{in[0].add(weights[0].unsqueeze(0)).add(weights[1].unsqueeze(0))};
  };
  const Forward withNanProbe = [](const Tensors &in, const Tensors &weights) {
    const at::Tensor hidden = in[0].mul(weights[0]);
    return Tensors{hidden, hidden.mul(weights[1]).mul(0).sqrt()};
  };
  const Forward detaches = [](const Tensors &in, const Tensors &weights) {
    return scaleByFirst({in[0].detach()}, weights);
  };
  const Forward twoOutputs = [](const Tensors &in, const Tensors &weights) {
    return Tensors{in[0].mul(weights[0]), in[0].mul(weights[1]), in[0]};
  };
  const auto usesSecondIn = [](double row) -> Forward {
    return [=](const Tensors &in, const Tensors &weights) {
      return scaleByFirst({in[2][0][0].item<double>() == row ? in[0].add(in[1]) : in[0]}, weights);
    };
  };
  const Forward twice = [](const Tensors &in, const Tensors &weights) {
    return Tensors(2, in[0].mul(weights[0]));
  };
  const Forward addsBoth = [](const Tensors &in, const Tensors &weights) {
    return scaleByFirst({in[0].add(in[1].sin())}, weights);
  };
  const Forward savesItsOutput = [](const Tensors &in, const Tensors &weights) {
    return Tensors{in[0].div(weights[0]).tanh()};
  };
  // As a fused kernel may, once its own backward is done with the input.
  const Forward spoilsItsInput = [](const Tensors &in, const Tensors &weights) {
    const bool isSplitOff = in[0].grad_fn()->name() == "GradientSink";
    const at::Tensor output = in[0].add(weights[0]);
    output.register_hook([isSplitOff, input = in[0].variable_data()](const at::Tensor &) {
      if (isSplitOff)
        input.zero_();
    });
    return Tensors{output};
  };

  const std::vector<std::vector<Forward>> models = {{scaleByFirst, withSideLoss},
                                                    {scaleByFirst, addsTable},
                                                    {withNanProbe, scaleByFirst},
                                                    {scaleByFirst, detaches},
                                                    {twoOutputs, usesSecondIn(1)},
                                                    {twoOutputs, usesSecondIn(2)},
                                                    {twice, addsBoth},
                                                    {savesItsOutput, spoilsItsInput}};
  for (size_t index = 0; index < models.size(); ++index) {
    SCOPED_TRACE(index);
    for (const std::string &csv : schedulesFor(mesh))
      Chain(mesh, models[index]).expectTrainsLikeUnsplit(csv);
  }
}

TEST_P(Conformance, ABoundaryWithinARankDoesNotShow) { onRanks(1, expectBoundariesDoNotShow); }
TEST_P(Conformance, ABoundaryBetweenRanksDoesNotShow) { onRanks(2, expectBoundariesDoNotShow); }

TEST_P(Conformance, AnOutputThatGoesUnusedLaterIsNotDifferentiated) {
  const Forward nanInSecondRow = [](const Tensors &in, const Tensors &weights) {
    return Tensors{in[0].mul(weights[0]), in[0].neg().add(2).mul(weights[1]).sqrt(), in[0]};
  };
  const Forward usesItInFirstRow = [](const Tensors &in, const Tensors &weights) {
    return scaleByFirst({in[2][0][0].item<double>() == 1 ? in[0].add(in[1]) : in[0]}, weights);
  };
  onRanks(2, [&](const Mesh &mesh) {
    // A device needs to be told that this may happen.
    const bool isOnDevice = !mesh.device().is_cpu();
    Chain(mesh, {nanInSecondRow, usesItInFirstRow})
        .expectTrainsLikeUnsplit(schedulesFor(mesh)[0], {.dynamicShapes = isOnDevice});
  });
}

void expectWriteToAnAliasIsRefused(const Mesh &mesh) {
  const Forward withView = [](const Tensors &in, const Tensors &weights) {
    const at::Tensor hidden = in[0].mul(weights[0]);
    return Tensors{hidden, hidden.select(1, 0)};
  };
  const Forward passesOn = [](const Tensors &in, const Tensors &) { return in; };
  const Forward doubles = [](const Tensors &in, const Tensors &) {
    return Tensors{in[0].mul_(2).add(in[1])};
  };
  EXPECT_THAT(failureOf(mesh,
                        [&] {
                          Chain(mesh, {withView, passesOn, doubles})
                              .expectTrainsLikeUnsplit(
                                  mesh.ranks() == 1
                                      ? "0F0,1F0,2F0,2B0,1B0,0B0,0F1,1F1,2F1,2B1,1B1,0B1"
                                      : "0F0,2F0,2B0,0B0,0F1,2F1,2B1,0B1\n1F0,1B0,1F1,1B1");
                        }),
              testing::HasSubstr("stage 2 changed its input 0 in place, but in stage 1 that tensor "
                                 "shares memory with another output"));
}

TEST_P(Conformance, AWriteToAnAliasWithinARankIsRefused) {
  onRanks(1, expectWriteToAnAliasIsRefused);
}
TEST_P(Conformance, AWriteToAnAliasBetweenRanksIsRefused) {
  onRanks(2, expectWriteToAnAliasIsRefused);
}

TEST_P(Conformance, AMemoryFormatSurvivesInBothDirections) {
  onRanks(2, [](const Mesh &mesh) {
    constexpr auto format = at::MemoryFormat::ChannelsLast;
    const at::Tensor images = at::ones({2, 3, 4, 5}, mesh.device()).requires_grad_();
    int checked = 0;
    const auto check = [&](const at::Tensor &tensor) { checked += tensor.is_contiguous(format); };
    const Stage stage{[&](const Tensors &in) {
      const at::Tensor output = in[0].contiguous(format).mul(2);
      if (mesh.rank() == 0)
        output.register_hook(check);
      else
        check(in[0]);
      return Tensors{output};
    }};
    const Loss sum = [](const Tensors &out, const Tensors &) { return out[0].sum(); };
    Pipeline(compile("1f1b", 2, 2), mesh, {stage}, sum).step({{images}});
    EXPECT_EQ(checked, 2);
  });
}

TEST_P(Conformance, AMemoryFormatMayChangeBetweenMicrobatches) {
  const Forward transposesSecondRow = [](const Tensors &in, const Tensors &weights) {
    const at::Tensor square = in[0].mul(weights[0]).t().mul(weights[1]);
    return Tensors{in[0][0][0].item<double>() == 1 ? square.contiguous() : square.contiguous().t()};
  };
  onRanks(2, [&](const Mesh &mesh) {
    Chain(mesh, {transposesSecondRow, scaleByFirst}).expectTrainsLikeUnsplit(schedulesFor(mesh)[0]);
  });
}

} // namespace
} // namespace schedc::test
