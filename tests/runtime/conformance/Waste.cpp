// A step copies nothing that it need not, and starts each transfer and collective when it can.

#include "runtime/mesh/MeshImpl.h"
#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>

namespace schedc::test {
namespace {

/// Takes the place of a group's transport, and notes the addresses that pass through it.
class Spy final : public Transport {
public:
  enum Kind : uint8_t { Sent, Received, Reduced };

  static Spy &on(Group &group) {
    group.transport = std::make_unique<Spy>(std::move(group.transport));
    return static_cast<Spy &>(*group.transport);
  }

  explicit Spy(std::unique_ptr<Transport> real) : real(std::move(real)) {}

  std::vector<const void *> addresses(Kind kind) {
    const std::lock_guard lock(mutex);
    return seen[kind];
  }

  void forget() {
    const std::lock_guard lock(mutex);
    seen = {};
  }

  void connect(int peer) override { real->connect(peer); }
  void send(const at::Tensor &bytes, int peer) override { real->send(note(Sent, bytes), peer); }
  void receive(const at::Tensor &bytes, int peer) override {
    real->receive(note(Received, bytes), peer);
  }
  Job allReduce(const at::Tensor &values) override {
    return real->allReduce(note(Reduced, values));
  }
  Job allGather(const at::Tensor &whole, const at::Tensor &part) override {
    return real->allGather(whole, part);
  }
  Job reduceScatter(const at::Tensor &part, const at::Tensor &whole) override {
    return real->reduceScatter(part, whole);
  }
  void abort() override { real->abort(); }

  /// If set, it holds on to what passes, as Gloo does with a transfer that was aborted.
  std::optional<Tensors> kept;

private:
  at::Tensor note(Kind kind, const at::Tensor &tensor) {
    const std::lock_guard lock(mutex);
    seen[kind].push_back(tensor.const_data_ptr());
    if (kept)
      kept->push_back(tensor);
    return tensor;
  }

  const std::unique_ptr<Transport> real;
  std::mutex mutex;
  std::array<std::vector<const void *>, 3> seen;
};

const Loss sumOfOutput = [](const Tensors &out, const Tensors &) { return out[0].sum(); };

at::Tensor weightOn(const Mesh &mesh, double value) {
  return at::full({4}, value, at::device(mesh.device()).dtype(at::kDouble)).requires_grad_();
}

Batch onesOn(const Mesh &mesh, int rows) {
  return {{at::ones({rows, 4}, at::device(mesh.device()).dtype(at::kDouble))}};
}

TEST_P(Conformance, OneDenseTensorTravelsWithNoCopy) {
  onRanks(3, [](const Mesh &mesh) {
    Spy &spy = Spy::on(mesh.impl().pipeline);
    std::set<const void *> made;
    std::set<const void *> used;
    const at::Tensor weight = weightOn(mesh, 2);
    // Each boundary has a size of its own.
    const Stage stage{[&](const Tensors &in) {
      const at::Tensor output = in[0].mul(weight).repeat({2, 1}).t().mul(3).t();
      output.register_hook([&](const at::Tensor &back) { used.insert(back.const_data_ptr()); });
      made.insert(output.const_data_ptr());
      used.insert(in[0].const_data_ptr());
      if (mesh.rank() > 0)
        in[0].register_hook([&](const at::Tensor &back) { made.insert(back.const_data_ptr()); });
      return Tensors{output};
    }};
    Pipeline(compile("1f1b", 3, 5), mesh, {stage}, sumOfOutput).step(onesOn(mesh, 5));
    EXPECT_EQ(spy.addresses(Spy::Sent).size(), mesh.rank() == 1 ? 10U : 5U);
    EXPECT_THAT(spy.addresses(Spy::Sent), testing::Each(testing::AnyOfArray(made)));
    EXPECT_THAT(spy.addresses(Spy::Received), testing::Each(testing::AnyOfArray(used)));
  });
}

TEST_P(Conformance, AMessageOnTheHostLivesAsLongAsItsTransportHoldsIt) {
  onRanks(2, [](const Mesh &mesh) {
    Spy &spy = Spy::on(mesh.impl().pipeline);
    spy.kept.emplace();
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> message;
    const Stage stage{[&](const Tensors &in) {
      const at::Tensor output = in[0].mul(2);
      message = (mesh.rank() == 0 ? output : in[0]).storage().getWeakStorageImpl();
      return Tensors{output};
    }};
    Pipeline(compile("gpipe", 2, 1), mesh, {stage}, nullptr).evaluate(onesOn(mesh, 1));
    if (!mesh.device().is_cpu())
      return;
    EXPECT_FALSE(message && message->expired());
    spy.kept.reset();
    EXPECT_TRUE(message && message->expired());
  });
}

TEST_P(Conformance, AnOutputThatItsStageKeepsIsNotSentFromThere) {
  onRanks(2, [](const Mesh &mesh) {
    const at::Tensor reused = onesOn(mesh, 1).inputs[0];
    const Stage stage{
        [&](const Tensors &in) { return mesh.rank() == 0 ? Tensors{reused.add_(1)} : in; }};
    const StepResult result =
        Pipeline(compile("gpipe", 2, 6), mesh, {stage}, nullptr).evaluate(onesOn(mesh, 6));
    for (size_t index = 0; index < result.outputs.size(); ++index)
      EXPECT_EQ(result.outputs[index][0].mean().item<double>(), index + 2);
  });
}

TEST_P(Conformance, AGradientOfNansIsNotTakenForAMissingOne) {
  onRanks(2, [](const Mesh &mesh) {
    const at::Tensor weight = weightOn(mesh, 2);
    const Stage stage{[&](const Tensors &in) {
      if (mesh.rank() == 1)
        in[0].register_hook([](const at::Tensor &back) {
          return at::full(back.sizes(), -1, back.options().dtype(at::kLong)).view(at::kDouble);
        });
      return Tensors{in[0].mul(weight)};
    }};
    Pipeline(compile("1f1b", 2, 1), mesh, {stage}, sumOfOutput).step(onesOn(mesh, 1));
    ASSERT_TRUE(weight.grad().defined());
    EXPECT_EQ(weight.grad().isnan().all().item<bool>(), mesh.rank() == 0);
  });
}

TEST_P(Conformance, ACellSendsItsForwardsOutputBeforeItsBackwardStarts) {
  onRanks(2, [](const Mesh &mesh) {
    Spy &spy = Spy::on(mesh.impl().pipeline);
    const at::Tensor weight = weightOn(mesh, 2);
    std::vector<size_t> sentBeforeBackward;
    const Stage stage{[&](const Tensors &in) {
      const at::Tensor output = in[0].mul(weight);
      output.register_hook([&](const at::Tensor &) {
        // On the CPU another thread starts the send.
        for (Backoff backoff; mesh.rank() == 0 && spy.addresses(Spy::Sent).size() < 2 &&
                              backoff.waited() < Seconds(20);)
          backoff.pause();
        sentBeforeBackward.push_back(spy.addresses(Spy::Sent).size());
      });
      return Tensors{output};
    }};
    Pipeline(compileCsv("0F0,(0F1;0B0)OVERLAP_F_B,0B1\n1F0,1B0,1F1,1B1"), mesh, {stage},
             sumOfOutput)
        .step(onesOn(mesh, 2));
    if (mesh.rank() == 0) {
      EXPECT_THAT(sentBeforeBackward, testing::ElementsAre(2, 2));
    }
  });
}

TEST_P(Conformance, AGatherIsAwaitedAtFirstUseAndAsManyAreAheadAsAskedFor) {
  onRanks(1, [](const Mesh &mesh) {
    const auto eventsWith = [&](int gatheredStages) {
      std::string events;
      const auto note = [&](char what) {
        return [&events, what](int stage) { events += text("{0}{1} ", what, stage); };
      };
      std::vector<Stage> stages(3);
      for (int stage = 0; stage < 3; ++stage)
        stages[stage].forward = [stage, forward = note('F')](const Tensors &in) {
          forward(stage);
          return in;
        };
      Pipeline(compileCsv("0F0,1F0,2F0"), mesh, stages, nullptr,
               {.hooks = {.gather = note('g'), .release = note('r'), .awaitGather = note('w')},
                .gatheredStages = gatheredStages})
          .evaluate({});
      return events;
    };
    EXPECT_EQ(eventsWith(3), "g0 g1 g2 w0 F0 r0 w1 F1 r1 w2 F2 r2 ");
    EXPECT_EQ(eventsWith(2), "g0 g1 w0 F0 r0 g2 w1 F1 r1 w2 F2 r2 ");
    EXPECT_EQ(eventsWith(1), "g0 w0 F0 r0 g1 w1 F1 r1 g2 w2 F2 r2 ");
  });
}

/// Multiplies by each weight in turn. `afterFirst` gets the product with the first.
Stage productOf(const Tensors &weights, const std::function<void(const at::Tensor &)> &afterFirst) {
  const auto forward = [=](const Tensors &in) {
    at::Tensor product = in[0].mul(weights[0]);
    afterFirst(product);
    for (size_t index = 1; index < weights.size(); ++index)
      product = product.mul(weights[index]);
    return Tensors{product};
  };
  return {forward, weights};
}

TEST_P(Conformance, BucketsAreReducedWhereTheyLieWithinTheLastBackward) {
  onMesh(1, 2, [](const Mesh &mesh) {
    Spy &spy = Spy::on(mesh.impl().replicas);
    const Tensors weights = {weightOn(mesh, 2), weightOn(mesh, 3), weightOn(mesh, 5)};
    std::vector<size_t> reducedSoFar;
    const Stage stage = productOf(weights, [&](const at::Tensor &product) {
      product.register_hook(
          [&](const at::Tensor &) { reducedSoFar.push_back(spy.addresses(Spy::Reduced).size()); });
    });
    Pipeline pipeline(compile("1f1b", 1, 3), mesh, {stage}, sumOfOutput, {.bucketBytes = 32});
    spy.forget();
    pipeline.step(onesOn(mesh, 3));
    EXPECT_THAT(reducedSoFar, testing::ElementsAre(0, 0, 2));
    const auto placeOf = [&](int index) { return weights[index].grad().const_data_ptr(); };
    EXPECT_THAT(spy.addresses(Spy::Reduced),
                testing::ElementsAre(placeOf(2), placeOf(1), placeOf(0)));
    EXPECT_EQ(weights[2].grad().mean().item<double>(), 6);
  });
}

TEST_P(Conformance, AGradientThatComesAfterItsBucketHasLeftStillCounts) {
  onMesh(1, 2, [](const Mesh &mesh) {
    Spy &spy = Spy::on(mesh.impl().replicas);
    const Tensors weights = {weightOn(mesh, 2), weightOn(mesh, 3), weightOn(mesh, 5)};
    // As a reentrant checkpoint does, on one replica only.
    const auto runNestedBackward = [&](const at::Tensor &) {
      const c10::AutoGradMode withGradients(true);
      if (mesh.replica() == 1)
        weights[2].mul(100).sum().backward();
    };
    const Stage stage = productOf(
        weights, [&](const at::Tensor &product) { product.register_hook(runNestedBackward); });
    Pipeline pipeline(compile("1f1b", 1, 2), mesh, {stage}, sumOfOutput, {.bucketBytes = 32});
    for (const int step : {1, 2}) {
      spy.forget();
      pipeline.step(onesOn(mesh, 2));
      EXPECT_EQ(weights[2].grad().mean().item<double>(), step * (6 + 200));
      EXPECT_EQ(weights[1].grad().mean().item<double>(), step * 10);
      EXPECT_EQ(spy.addresses(Spy::Reduced).size(), step == 1 ? 4U : 3U);
    }
  });
}

TEST_P(Conformance, AGradientThatTheTrainerKeepsIsNotOverwritten) {
  onMesh(1, 2, [](const Mesh &mesh) {
    const Tensors weights = {weightOn(mesh, 2), weightOn(mesh, 3)};
    Pipeline pipeline(compile("1f1b", 1, 1), mesh, {productOf(weights, [](auto &) {})},
                      sumOfOutput);
    const auto stepAfresh = [&](double scale) {
      for (const at::Tensor &weight : weights)
        weight.mutable_grad().reset();
      pipeline.step(onesOn(mesh, 1), {.scale = scale});
      return weights[0].grad().const_data_ptr();
    };
    const void *first = stepAfresh(1);
    EXPECT_EQ(stepAfresh(1), first);
    const at::Tensor kept = weights[0].grad()[0];
    stepAfresh(7);
    EXPECT_EQ(kept.item<double>(), 3);
    EXPECT_EQ(weights[0].grad()[0].item<double>(), 21);
  });
}

} // namespace
} // namespace schedc::test
