#include "runtime/execute/Tape.h"

#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>
#include <ATen/record_function.h>

namespace schedc::test {
namespace {

/// Counts the matrix products that `body` does.
int productsIn(const std::function<void()> &body) {
  static thread_local int count;
  count = 0;
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction &call) -> std::unique_ptr<at::ObserverContext> {
        const std::string_view name = call.name();
        count += name == "aten::mm" || name == "aten::bmm" || name == "aten::addmm" ? 1 : 0;
        return nullptr;
      }));
  body();
  at::removeCallback(handle);
  return count;
}

/// One forward of a model's second layer, ready for its backward.
struct Recorded {
  explicit Recorded(const std::string &name) : model(models::make(name, {.stages = 4})) {
    Tensors inputs = model.layers[0].forward(model.batch({.rows = 3}).inputs);
    tape.addInput(inputs[0] = inputs[0].detach());
    const at::Tensor output = model.layers[1].forward(inputs)[0];
    tape.setOutputs({output});
    seed = {output.detach().cos()};
  }

  models::Model model;
  Tape tape;
  Tensors seed;
};

TEST(SplitBackward, DoesEachProductOnceAndGivesTheWholeBackwardsGradients) {
  for (const std::string name : {"mlp", "transformer", "reused", "masked"}) {
    SCOPED_TRACE(name);
    Recorded whole(name);
    Recorded halves(name);
    Tensors expected;
    Tensors actual;
    const int inWhole = productsIn([&] { expected = whole.tape.backward(whole.seed); });
    const int inInput = productsIn([&] { actual = halves.tape.backwardInput(halves.seed); });
    for (const at::Tensor &weight : halves.model.layers[1].parameters)
      EXPECT_FALSE(weight.grad().defined());
    const int inWeight = productsIn([&] { halves.tape.backwardWeight(); });

    EXPECT_GT(inInput, 0);
    EXPECT_GT(inWeight, 0);
    EXPECT_EQ(inInput + inWeight, inWhole);
    EXPECT_LE(models::relativeError(actual[0], expected[0]), tolerance);
    EXPECT_LE(
        models::gradientError(halves.model.layers[1].parameters, whole.model.layers[1].parameters),
        tolerance);
  }
}

TEST(SplitBackward, RunsEachHookOnceAndKeepsItsEffect) {
  Tape tape;
  at::Tensor input = at::ones({1});
  const at::Tensor weight = at::ones({1}).mul(5).requires_grad_();
  tape.addInput(input);
  const at::Tensor output = input.mul(weight);
  int calls = 0;
  input.register_hook([&](const at::Tensor &) { calls += 1; });
  output.register_hook([&](const at::Tensor &gradient) {
    calls += 10;
    return gradient.mul(2);
  });
  tape.setOutputs({output});
  EXPECT_EQ(tape.backwardInput({at::ones({1})})[0].item<float>(), 10);
  tape.backwardWeight();
  EXPECT_EQ(weight.grad().item<float>(), 2);
  EXPECT_EQ(calls, 11);
}

TEST(SplitBackward, FreesAtIWhatWDoesNotNeed) {
  Tape tape;
  at::Tensor input = at::ones({2, 2});
  const at::Tensor weight = at::ones({2, 2}).requires_grad_();
  tape.addInput(input);
  at::Tensor onlyForI = input.mul(2);
  at::Tensor alsoForW = onlyForI.sin();
  tape.setOutputs({alsoForW.mm(weight)});
  const auto first = std::exchange(onlyForI, {}).storage().getWeakStorageImpl();
  const auto second = std::exchange(alsoForW, {}).storage().getWeakStorageImpl();

  EXPECT_FALSE(first.expired());
  tape.backwardInput({at::ones({2, 2})});
  EXPECT_TRUE(first.expired());
  EXPECT_FALSE(second.expired());
  tape.backwardWeight();
  EXPECT_TRUE(second.expired());
}

TEST(SplitBackward, LetsAStageChangeItsInputInPlaceOrIgnoreIt) {
  Tape tape;
  Tensors inputs = {at::ones({2}), at::ones({3})};
  const at::Tensor weight = at::ones({2}).requires_grad_();
  for (at::Tensor &input : inputs)
    tape.addInput(input);
  tape.setOutputs({inputs[0].mul_(3), weight.mul(7)});
  const Tensors gradients = tape.backwardInput({at::ones({2}), at::ones({2})});
  tape.backwardWeight();
  EXPECT_TRUE(gradients[0].equal(at::ones({2}).mul(3)));
  EXPECT_TRUE(gradients[1].equal(at::ones({3}).mul(0)));
  EXPECT_TRUE(weight.grad().equal(at::ones({2}).mul(7)));
}

} // namespace
} // namespace schedc::test
