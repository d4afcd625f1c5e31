// One suite that every transport must pass. Each test program instantiates it with the ways of
// starting ranks that it has.
#pragma once

#include "runtime/models/Reference.h"
#include "schedc/Scatter.h"

#include <gmock/gmock.h>

namespace schedc::test {

using RankBody = std::function<void(const Mesh &)>;

struct Launcher {
  std::string name;
  /// Runs `body` on each of `ranks` x `options.replicas` places.
  void (*launch)(int ranks, const MeshOptions &options, const RankBody &body);
  /// Returns what hardware is missing, if any.
  std::string (*lacks)() = nullptr;
  /// The size of the largest message to try.
  int64_t largeMessageBytes = int64_t{8} << 20;
};

inline std::ostream &operator<<(std::ostream &out, const Launcher &launcher) {
  return out << launcher.name;
}

class Conformance : public testing::TestWithParam<Launcher> {
protected:
  void SetUp() override {
    if (const std::string missing = GetParam().lacks ? GetParam().lacks() : ""; !missing.empty())
      GTEST_SKIP() << missing;
  }

  static void onRanks(int ranks, const RankBody &body) { onMesh(ranks, 1, body); }
  static void onMesh(int ranks, int replicas, const RankBody &body) {
    GetParam().launch(ranks, {.replicas = replicas, .timeout = std::chrono::minutes(2)}, body);
  }
};

using models::tolerance;

/// A pipeline, beside an unsplit twin of its model.
struct Twins {
  /// `adjust` may change the pipeline's stages before it takes them.
  Twins(const Mesh &mesh, const CompiledSchedule &schedule, const std::string &name,
        const PipelineOptions &options = {},
        const std::function<void(std::vector<Stage> &)> &adjust = {});

  /// This replica's rows.
  Batch shareOf(const Batch &whole) const { return split(whole, mesh.replicas())[mesh.replica()]; }
  /// Steps both with `whole`, and expects equal losses.
  void step(const Batch &whole);
  void expectEqualGradients() const;
  void zeroGradients() const;

  Mesh mesh;
  CompiledSchedule schedule;
  models::Model model;
  models::Model unsplit;
  /// The unsplit model's counterparts of `pipeline.parameters()`.
  Tensors expected;
  Pipeline pipeline;
};

CompiledSchedule compile(const std::string &source, int ranks, int microbatches);
/// From the text of a `.sched` file of version 2.
CompiledSchedule compileScript(const std::string &script, int ranks, int microbatches);
/// A library schedule at this shape or, if it needs an even batch, with one more microbatch.
CompiledSchedule compileNear(const std::string &name, int ranks, int microbatches);
/// From the text of a PyTorch CSV.
CompiledSchedule compileCsv(const std::string &csv);

/// The message of the Error that `body` throws.
std::string failureOf(const std::function<void()> &body);
/// The same for a step, whose failure on a device may show only once that has finished.
std::string failureOf(const Mesh &mesh, const std::function<void()> &body);

} // namespace schedc::test
