// Graphs, copies, slices, recomputation, offloading and real overlap train as the unsplit model.

#include "compiler/Text.h"
#include "tests/runtime/conformance/Conformance.h"
#include "tests/support/Files.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <thread>

namespace schedc::test {
namespace {

using testing::HasSubstr;

const std::string allForwardsFirst =
    " rank r { repeat microbatches { F } repeat microbatches { I W } }";

void trainThreeSteps(Twins &twins, int rows) {
  for (int step = 0; step < 3; ++step) // The last two are measured, and the transfers ordered anew.
    twins.step(twins.model.batch({.rows = rows, .seed = step, .length = 7}));
  twins.step(twins.model.batch({.rows = rows, .seed = 3, .length = 5}));
  twins.expectEqualGradients();
}

TEST_P(Conformance, GraphsTrainLikeTheUnsplitModel) {
  onRanks(3, [](const Mesh &mesh) {
    for (const char *edges : {"edge 0 -> 2 edge 1 -> 2", "edge 0 -> 1 edge 0 -> 2",
                              "edge 0 -> 1 edge 1 -> 2 edge 0 -> 2", "edge 0 -> 1"}) {
      for (const char *model : {"two-encoders", "two-losses"}) {
        SCOPED_TRACE(std::string(edges) + " " + model);
        Twins twins(mesh, compileScript(edges + allForwardsFirst, 3, 3), model);
        trainThreeSteps(twins, 5);
      }
    }
  });
}

TEST_P(Conformance, OneScheduleUsesEverythingAtOnce) {
  onRanks(3, [](const Mesh &mesh) {
    Twins twins(mesh, compile(projectPath("tests/samples/every-statement-v2.sched"), 3, 4),
                "two-encoders");
    trainThreeSteps(twins, 6);
  });
}

TEST_P(Conformance, TwoLossesOnOneRankAddUp) {
  onRanks(2, [](const Mesh &mesh) {
    Twins twins(mesh,
                compileScript("stage 0 on 0 stage 1 on 1 stage 2 on 1 edge 0 -> 1 edge 0 -> 2 "
                              "rank r { repeat 2 { for c in 0..r + 1 { F(c) } "
                              "for c in 0..r + 1 { R(c) B(c) } } }",
                              2, 2),
                "two-losses");
    trainThreeSteps(twins, 2);
  });
}

TEST_P(Conformance, ALossOnAStageWithAnEdgeOutIsRefused) {
  onRanks(1, [](const Mesh &mesh) {
    const auto moveLoss = [](std::vector<Stage> &stages) { stages[0].loss = stages[1].loss; };
    EXPECT_THAT(
        failureOf(mesh,
                  [&] { Twins(mesh, compile("looped-bfs", 1, 1), "two-losses", {}, moveLoss); }),
        HasSubstr("stage 0 has a loss of its own, but only a stage with no edge out can"));
  });
}

TEST_P(Conformance, WhereEdgesForkNoInputIsChangedInPlace) {
  onRanks(3, [](const Mesh &mesh) {
    const auto overwrite = [](std::vector<Stage> &stages) {
      stages[0].forward = [forward = stages[0].forward](const Tensors &in) {
        return forward(in.size() == 1 ? Tensors{in[0].relu_()} : in);
      };
    };
    const auto train = [&] {
      Twins twins(mesh,
                  compileScript("edge 0 -> 1 edge 1 -> 2 edge 0 -> 2" + allForwardsFirst, 3, 1),
                  "two-losses", {}, overwrite);
      twins.step(twins.model.batch({.rows = 2}));
    };
    EXPECT_THAT(failureOf(mesh, train), HasSubstr("stage 1 changed its input 0 in place"));
  });
}

TEST_P(Conformance, ATieThatOnlyCopiesOfOneStageHaveIsRefused) {
  onRanks(2, [](const Mesh &mesh) {
    const auto misspell = [](std::vector<Stage> &stages) { stages[0].tied.clear(); };
    EXPECT_THAT(
        failureOf(mesh, [&] { Twins(mesh, compile("chimera", 2, 2), "tied", {}, misspell); }),
        HasSubstr("the tied weight 'table' of stage 1 joins nothing"));
  });
}

void descendAndCompareCopies(Twins &twins) {
  const c10::NoGradGuard noGradients;
  for (const Tensors &parameters :
       {twins.pipeline.parameters(), models::parametersOf(twins.unsplit.layers)})
    for (const at::Tensor &parameter : parameters)
      parameter.sub_(parameter.grad().sin(), 0.1);
  // Ranks 0 and 1 hold the same stages, and so list the same parameters.
  const std::vector<Tensors> all = gatherTensors(twins.mesh, twins.pipeline.parameters());
  for (const Tensors &other : all)
    for (const auto &[first, copy] : llvm::zip_equal(all.front(), other))
      EXPECT_TRUE(first.cpu().equal(copy.cpu()));
}

TEST_P(Conformance, CopiesStayIdenticalToTheLastBit) {
  onMesh(2, 2, [](const Mesh &mesh) {
    for (const char *source : {"dualpipe", "chimera"}) {
      Twins twins(mesh, compile(source, 2, 4), "tied", {}, [&](std::vector<Stage> &stages) {
        const c10::NoGradGuard noGradients;
        stages[1].parameters[0].add_(mesh.rank()); // Copies start from the lowest rank's values.
      });
      for (int round = 0; round < 2; ++round) {
        twins.zeroGradients();
        twins.step(twins.model.batch({.rows = 8, .seed = round}));
        twins.step(twins.model.batch({.rows = 8, .seed = 2 + round}));
        twins.expectEqualGradients();
        descendAndCompareCopies(twins);
      }
    }
  });
}

TEST_P(Conformance, ACopyThatTakesNothingStillLearns) {
  onMesh(2, 2, [](const Mesh &mesh) {
    Twins twins(mesh,
                compileScript("stage 0 on 0 takes 0..microbatches / 2 "
                              "stage 0 on 1 takes microbatches / 2..microbatches "
                              "rank r { repeat (microbatches + r) / 2 { F B } }",
                              2, 1),
                "mlp");
    for (const int microbatches : {1, 1, 2}) {
      twins.pipeline.setMicrobatches(microbatches);
      twins.step(twins.model.batch({.rows = 4}));
    }
    twins.expectEqualGradients();
  });
}

TEST_P(Conformance, CopiesThatListOtherParametersAreRefused) {
  onRanks(2, [](const Mesh &mesh) {
    const auto forgetOne = [&](std::vector<Stage> &stages) {
      if (mesh.rank() == 1)
        stages[0].parameters.pop_back();
    };
    const auto train = [&] {
      Twins twins(mesh, compile("chimera", 2, 2), "mlp", {}, forgetOne);
      twins.step(twins.model.batch({.rows = 2}));
    };
    EXPECT_THAT(failureOf(mesh, train),
                HasSubstr("the copy of stage 0 on rank 1 lacks parameter 3 of stage 0"));
  });
}

TEST_P(Conformance, SlicesCarryKeysAndValuesWithTheirGradients) {
  onRanks(2, [](const Mesh &mesh) {
    for (const char *backward : {"B", "I W", "R B", "R I W"}) {
      SCOPED_TRACE(backward);
      std::vector<int64_t> lengths;
      const auto watch = [&](std::vector<Stage> &stages) {
        stages[0].forwardSlice = [&lengths, slice = stages[0].forwardSlice](const Tensors &inputs,
                                                                            Carried &carried) {
          lengths.push_back(inputs[0].size(1));
          return slice(inputs, carried);
        };
      };
      Twins twins(
          mesh,
          compileScript(
              text("slices 3 rank r {{ repeat 2 {{ F F F repeat 3 {{ {0} } } }", backward), 2, 6),
          "tied", {}, watch);
      trainThreeSteps(twins, 3);
      lengths.resize(3);
      EXPECT_THAT(lengths, testing::ElementsAre(3, 2, 2));
    }
    Twins twins(mesh, compileScript("slices 2 rank r { F O F O D D L B L I W }", 2, 2),
                "transformer");
    trainThreeSteps(twins, 2);
  });
}

TEST_P(Conformance, EveryModelIsRecomputedAndOffloaded) {
  onRanks(2, [](const Mesh &mesh) {
    const CompiledSchedule schedule =
        compileScript("rank r { F F O F O D D F R I L B L I W R B W }", 2, 4);
    for (const models::Kind &kind : models::registry()) {
      SCOPED_TRACE(kind.name.str());
      Twins twins(mesh, schedule, kind.name.str());
      twins.step(twins.model.batch({.rows = 4}));
      twins.expectEqualGradients();
    }
  });
}

TEST_P(Conformance, ShardedStagesAreRecomputedAndOffloaded) {
  onMesh(2, 2, [](const Mesh &mesh) {
    const CompiledSchedule schedule = compileScript(
        "place loop rank r { F O F(1) D F F(1) R(1) B(1) L B R(1) I(1) R B W }", 2, 2);
    Twins sharded(mesh, schedule, "mlp", {.shardParameters = true, .gatheredStages = 1});
    sharded.step(sharded.model.batch({.rows = 4}));
    const c10::NoGradGuard noGradients;
    for (const Tensors &parameters : {sharded.pipeline.parameters(), sharded.expected})
      for (const at::Tensor &parameter : parameters)
        parameter.sub_(parameter.grad());
    EXPECT_LE(models::relativeError(sharded.pipeline.wholeParameters()[0], sharded.expected[0]),
              tolerance);
  });
}

const std::string recomputesLate =
    "rank r { repeat microbatches { F } repeat microbatches { R B } }";

TEST_P(Conformance, RecomputationReplaysDropoutAndBuffersAndInputs) {
  onRanks(2, [](const Mesh &mesh) {
    const at::TensorOptions options = at::TensorOptions(mesh.device()).dtype(at::kDouble);
    const at::Tensor weight = at::zeros({64}, options).add(1).requires_grad_();
    const at::Tensor calls = at::zeros({}, options);
    std::optional<Pipeline> pipeline;
    // The loss is linear in each rank's weight of ones, so its gradient is the sum of the outputs.
    at::Tensor sum = at::zeros({64}, options);
    Stage stage{[&](const Tensors &in) {
                  calls.add_(1);
                  const at::Tensor x = mesh.rank() == 0 ? in[0] : in[0].mul_(2);
                  const at::Tensor y = at::dropout(x.mul(weight), 0.5, true).mul(calls.clone());
                  if (!pipeline->isRecomputing() && mesh.rank() == 1)
                    sum = sum.add(y.detach().sum(0));
                  return Tensors{y};
                },
                {weight}};
    stage.buffers = {calls};
    pipeline.emplace(
        compileScript(recomputesLate, 2, 3), mesh, std::vector{stage},
        [](const Tensors &out, const Tensors &) { return out[0].sum(); },
        PipelineOptions{.reduction = Reduction::Sum});
    pipeline->step({{at::zeros({3, 64}, options).add(1)}});
    EXPECT_EQ(calls.item<double>(), 3);
    const std::vector<Tensors> all = gatherTensors(mesh, {weight.grad(), sum});
    for (const Tensors &rank : all)
      EXPECT_TRUE(rank[0].cpu().equal(all[1][1].cpu()) && rank[0].any().item<bool>());
  });
}

void expectRefused(const Mesh &mesh, const std::string &script, const char *reason,
                   const std::function<at::Tensor(const at::Tensor &)> &afterForward) {
  const auto train = [&] {
    Twins twins(mesh, compileScript(script, 1, 1), "mlp", {}, [&](std::vector<Stage> &stages) {
      stages[0].forward = [&, forward = stages[0].forward](const Tensors &inputs) {
        return Tensors{afterForward(forward(inputs)[0])};
      };
    });
    twins.pipeline.step(twins.model.batch({.rows = 2}));
  };
  EXPECT_THAT(failureOf(mesh, train), HasSubstr(reason));
}

TEST_P(Conformance, ARecomputationThatGivesOtherValuesIsRefused) {
  onRanks(1, [](const Mesh &mesh) {
    const at::Generator own = at::detail::createCPUGenerator(1);
    expectRefused(mesh, recomputesLate, "other values when it was recomputed",
                  [&](const at::Tensor &y) {
                    return y.mul(at::rand(y.sizes(), own, at::kDouble).mul(9).to(y.device()));
                  });
  });
}

TEST_P(Conformance, OtherValuesAreSeenBesideMaskedOnesAndBehindAnEqualLoss) {
  onRanks(1, [](const Mesh &mesh) {
    const at::Tensor weight = at::zeros({16}, mesh.device()).add(1).requires_grad_();
    int64_t calls = 0;
    const Stage stage{[&](const Tensors &) {
                        const at::Tensor y = weight.cumsum(0).roll(++calls);
                        y[0].fill_(-INFINITY);
                        return Tensors{y};
                      },
                      {weight}};
    const Loss equal = [](const Tensors &out, const Tensors &) { return out[0].mul(0).nansum(); };
    Pipeline pipeline(compileScript(recomputesLate, 1, 1), mesh, {stage}, equal);
    EXPECT_THAT(failureOf(mesh, [&] { pipeline.step({{weight.detach().unsqueeze(0)}}); }),
                HasSubstr("other values when it was recomputed"));
  });
}

TEST_P(Conformance, AnOffloadedTensorThatIsOverwrittenIsRefused) {
  onRanks(1, [](const Mesh &mesh) {
    expectRefused(mesh, "rank r { F O D L B }", "modified by an inplace operation",
                  [](const at::Tensor &y) { return y.mul_(2); });
  });
}

TEST_P(Conformance, AStageMayOverlapItsForwardWithABackward) {
  onRanks(2, [](const Mesh &mesh) {
    int offers = 0;
    const auto offer = [&](std::vector<Stage> &stages) {
      for (Stage &stage :
           mesh.rank() == 0 ? llvm::MutableArrayRef(stages) : llvm::MutableArrayRef<Stage>())
        stage.overlapped = [&, forward = stage.forward](const Tensors &inputs,
                                                        const std::function<void()> &backward) {
          std::jthread beside;
          if (++offers % 3 == 0 && mesh.device().is_cpu())
            beside = std::jthread(backward);
          else if (offers % 3 == 1) // And a third of the time it forgets.
            backward();
          return forward(inputs);
        };
    };
    Twins twins(mesh, compile("dualpipe", 2, 8), "mlp", {}, offer);
    trainThreeSteps(twins, 8);
    EXPECT_EQ(offers, mesh.rank() == 0 ? 4 * 5 : 0);
  });
}

} // namespace
} // namespace schedc::test
