// What an F keeps, beside its inputs, so that its R does just the same.
#pragma once

#include "runtime/execute/Frontend.h"
#include "runtime/streams/Streams.h"
#include "schedc/Stage.h"

#include <deque>

namespace schedc {

class Checkpoint {
public:
  /// Just before F: notes the random state and the stage's buffers. `uncopied` are the tensors that
  /// R will read where they are, so nothing may write to them meanwhile.
  Checkpoint(int number, const Stage &stage, Frontend &frontend, Streams &streams,
             c10::Device device, const Tensors &uncopied);

  /// Throws if one of `uncopied` has been written to.
  void checkUnchanged() const;

  /// Within F it notes the stage's outputs, and then its loss. Within R it gets the same, and
  /// throws if they differ; on a device that may be left to a later call.
  void watch(const Tensors &results);

  /// R. Calls `forward` in the state that F began in, and then puts the present state back.
  void replay(llvm::function_ref<void()> forward);

private:
  struct Summary {
    std::string shapes;
    at::Tensor sample;
  };

  void exchangeState();

  const int number;
  Streams &streams;
  std::vector<std::pair<at::Generator, at::Tensor>> randomStates;
  /// Each buffer, and the values that it does not hold at present.
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers;
  std::function<void()> exchangeFrontendState;
  std::vector<std::pair<at::Tensor, int64_t>> versions;
  /// Of what F gave and R has yet to give.
  std::deque<Summary> expected;
  bool isReplaying = false;
};

} // namespace schedc
