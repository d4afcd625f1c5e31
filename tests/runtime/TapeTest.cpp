#include "runtime/execute/Tape.h"

#include "runtime/WholeForward.h"
#include "runtime/execute/Ownership.h"
#include "tests/runtime/conformance/Conformance.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>

namespace schedc::test {
namespace {

Frontend cpp;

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
    Tensors inputs = forwardWhole(model.layers[0], model.batch({.rows = 3}).inputs);
    tape.addInput(inputs[0] = inputs[0].detach());
    const at::Tensor output = forwardWhole(model.layers[1], inputs)[0];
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
    const int inWhole = productsIn([&] { expected = whole.tape.backward(whole.seed, cpp); });
    const int inInput = productsIn([&] { actual = halves.tape.backwardInput(halves.seed, cpp); });
    for (const at::Tensor &weight : halves.model.layers[1].parameters)
      EXPECT_FALSE(weight.grad().defined());
    const int inWeight = productsIn([&] { halves.tape.backwardWeight(cpp); });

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
  EXPECT_EQ(tape.backwardInput({at::ones({1})}, cpp)[0].item<float>(), 10);
  tape.backwardWeight(cpp);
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
  tape.backwardInput({at::ones({2, 2})}, cpp);
  EXPECT_TRUE(first.expired());
  EXPECT_FALSE(second.expired());
  tape.backwardWeight(cpp);
  EXPECT_TRUE(second.expired());
}

TEST(SplitBackward, LetsAStageChangeItsInputInPlaceOrIgnoreIt) {
  Tape tape;
  Tensors inputs = {at::ones({2}), at::ones({3})};
  const at::Tensor weight = at::ones({2}).requires_grad_();
  for (at::Tensor &input : inputs)
    tape.addInput(input);
  tape.setOutputs({inputs[0].mul_(3), weight.mul(7)});
  const Tensors gradients = tape.backwardInput({at::ones({2}), at::ones({2})}, cpp);
  tape.backwardWeight(cpp);
  EXPECT_TRUE(gradients[0].equal(at::ones({2}).mul(3)));
  EXPECT_FALSE(gradients[1].defined());
  EXPECT_TRUE(weight.grad().equal(at::ones({2}).mul(7)));
}

TEST(SplitBackward, KeepsOneCopyOfAnInputThatSeveralLayersRead) {
  Tape tape;
  at::Tensor input = at::ones({2, 3, 4});
  tape.addInput(input);
  const at::Tensor one = at::ones({4, 4}).requires_grad_();
  const at::Tensor other = at::ones({4, 4}).requires_grad_();
  tape.setOutputs({input.matmul(one), input.matmul(other)});
  static thread_local int clones;
  clones = 0;
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction &call) -> std::unique_ptr<at::ObserverContext> {
        const NodePointer node = autograd::get_current_node();
        clones +=
            node && node->name() == "MmBackward0" && std::string_view(call.name()) == "aten::clone";
        return nullptr;
      }));
  tape.backwardInput({at::ones({2, 3, 4}), at::ones({2, 3, 4})}, cpp);
  at::removeCallback(handle);
  EXPECT_EQ(clones, 3); // The two gradients, which the caller still has, and the input.

  input.detach().zero_();
  tape.backwardWeight(cpp);
  for (const at::Tensor &weight : {one, other})
    EXPECT_TRUE(weight.grad().equal(at::ones({4, 4}).mul(6)));
}

/// x * weight, with a backward that writes over its gradient.
struct Scale : autograd::Function<Scale> {
  static inline int calls = 0;

  static at::Tensor forward(autograd::AutogradContext *context, const at::Tensor &x,
                            const at::Tensor &weight) {
    context->save_for_backward({x, weight});
    return x.mul(weight);
  }
  static Tensors backward(autograd::AutogradContext *context, const Tensors &gradients) {
    ++calls;
    const Tensors saved = context->get_saved_variables();
    const at::Tensor forWeight = gradients[0].mul(saved[0]).sum(0);
    return {gradients[0].mul_(saved[1]), forWeight};
  }
};

TEST(SplitBackward, SplitsAroundACustomFunctionThatOverwritesItsGradient) {
  Tape tape;
  at::Tensor input = at::ones({1, 2});
  tape.addInput(input);
  const at::Tensor scale = at::ones({2}).mul(5).requires_grad_();
  const at::Tensor weight = at::ones({2, 2}).requires_grad_();
  const at::Tensor scaled = Scale::apply(input, scale);
  tape.setOutputs({scaled.add(input.mm(weight))}); // Both get the very same gradient.
  Scale::calls = 0;
  EXPECT_TRUE(tape.backwardInput({at::ones({1, 2})}, cpp)[0].equal(at::ones({1, 2}).mul(7)));
  EXPECT_EQ(tape.remainder().obstacle, "");
  EXPECT_FALSE(weight.grad().defined());
  tape.backwardWeight(cpp);
  EXPECT_TRUE(weight.grad().equal(at::ones({2, 2})));
  EXPECT_TRUE(scale.grad().equal(at::ones({2})));
  EXPECT_EQ(Scale::calls, 1);
}

TEST(Tape, AGradientThatComesAfterTheInputsHasLeftIsAnError) {
  Tape tape(3);
  at::Tensor input = at::ones({1});
  tape.addInput(input);
  tape.setOutputs({input.mul(2)});
  input.mul(3).backward();
  EXPECT_EQ(tape.backward({at::ones({1})}, cpp)[0].item<float>(), 5);
  EXPECT_THAT(failureOf([&] { input.mul(3).backward(); }),
              testing::HasSubstr("reached an input of stage 3 after"));
}

TEST(Ownership, CopiesOnlyWhatSomebodyElseCanReach) {
  const auto isCopied = [](at::Tensor tensor) {
    const void *before = tensor.const_data_ptr();
    return owned(std::move(tensor)).const_data_ptr() != before;
  };
  EXPECT_FALSE(isCopied(at::ones({2, 3})));
  at::Tensor onlyView = at::ones({2, 3}).t();
  EXPECT_FALSE(isCopied(std::move(onlyView)));
  const at::Tensor kept = at::ones({2, 3});
  for (const at::Tensor &alias : {kept, kept.t(), kept.detach()})
    EXPECT_TRUE(isCopied(alias));
  EXPECT_TRUE(isCopied(kept.t()));
  EXPECT_TRUE(isCopied(kept.detach()));
  EXPECT_EQ(owned(kept.t()).strides(), kept.t().strides());
}

TEST(Ownership, SlicesOverlapOnlyIfTheyShareAnElement) {
  const at::Tensor whole = at::ones({3, 4, 6});
  for (int64_t dimension = 0; dimension < 3; ++dimension) {
    const at::Tensor head = whole.slice(dimension, 0, 2);
    EXPECT_FALSE(mayOverlap(head, whole.slice(dimension, 2)));
    EXPECT_TRUE(mayOverlap(head, whole.slice(dimension, 1)));
    EXPECT_TRUE(mayOverlap(head.transpose(0, 2), whole));
  }
  EXPECT_FALSE(mayOverlap(whole, whole.clone()));
}

} // namespace
} // namespace schedc::test
