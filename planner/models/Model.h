// The shape of a model: a list of layers of several kinds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace schedc::planner {

/// Readers refuse a model with more.
inline constexpr int mostLayers = 1'024;

/// A weight matrix of a mixer, which every token passes through once.
struct Matrix {
  enum class Role : uint8_t {
    /// From the residual stream to heads. Tensor neighbours each have some of the heads.
    In,
    /// From the residual stream to a latent, or into an indexer. Tensor neighbours each have all.
    Down,
    /// From a latent to heads.
    Up,
    /// From heads back to the residual stream.
    Out,
  };
  Role role = Role::In;
  int inputs = 0;
  int outputs = 0;
  /// How many heads it has, if tensor neighbours beyond so many keep copies; else 0.
  int heads = 0;

  bool operator==(const Matrix &) const = default;
};

/// The first half of a layer, in which tokens see each other.
struct Mixer {
  enum class Kind : uint8_t {
    None,
    Full,
    /// Attends to the last `reach` tokens.
    Sliding,
    /// Attends within chunks of `reach` tokens.
    Chunked,
    /// Attends to the `reach` tokens that an indexer picks.
    Sparse,
    /// These two carry a state of `keyWidth` x `valueWidth` for each head.
    Linear,
    Mamba,
  };
  Kind kind = Kind::None;
  int heads = 0;
  /// Heads share keys in so many groups.
  int keyHeads = 0;
  int keyWidth = 0;
  int valueWidth = 0;
  int reach = 0;
  /// If not 0, it also attends to one summary of every so many earlier tokens.
  int summaryStride = 0;
  /// Heads times their width, of the indexer that scores every earlier token.
  int indexerWidth = 0;
  /// Latent attention differs from the usual only in these.
  std::vector<Matrix> matrices = {};

  bool operator==(const Mixer &) const = default;
  bool isRecurrent() const { return kind == Kind::Linear || kind == Kind::Mamba; }
  double parameters() const;
};

/// The second half of a layer. With no widths, the layer has none.
struct Mlp {
  /// Of the part that every token passes through: a dense MLP, or the shared experts together.
  int width = 0;
  int experts = 0;
  int expertsPerToken = 0;
  int expertWidth = 0;
  /// If not 0, tokens are projected down to this width on their way to the routed experts.
  int latentWidth = 0;
  /// It has three matrices, as SwiGLU does, and not two.
  bool isGated = true;
  /// A token's experts come from `groupsPerToken` of so many groups. 0 if routing is not limited.
  int expertGroups = 0;
  int groupsPerToken = 0;
  bool hasExpertBiases = false;

  bool operator==(const Mlp &) const = default;
  bool isPresent() const { return width > 0 || experts > 0; }
  double parameters(int hidden) const;
};

struct Layer {
  Mixer mixer;
  Mlp mlp;

  bool operator==(const Layer &) const = default;
  double parameters(int hidden) const { return mixer.parameters() + mlp.parameters(hidden); }
};

/// An encoder of images before the embedding. Its attention is not causal, and stays in one image.
struct VisionTower {
  int hidden = 0;
  std::vector<Layer> layers;
  /// How many patches become one token of the language model.
  int patchesPerToken = 1;
  /// Its patch embedding, its positions, norms and biases, and its projection into the language
  /// model.
  double otherParameters = 0;

  bool operator==(const VisionTower &) const = default;
  double parameters() const;
};

struct Model {
  int hidden = 0;
  int vocabulary = 0;
  /// Rows of learned position embeddings.
  int positions = 0;
  bool hasDropout = false;
  /// The head uses the embedding's table.
  bool isTied = false;
  std::vector<Layer> layers;
  /// For multi-token prediction. Each also joins two streams by a matrix, and runs the head again.
  std::vector<Layer> predictionLayers;
  std::optional<VisionTower> visionTower;
  /// With hyper-connections, this many streams of width `hidden` pass from layer to layer.
  int residualStreams = 1;
  /// Norms, biases, convolutions and the like, which are too few to be priced.
  double otherParameters = 0;

  bool operator==(const Model &) const = default;
  int depth() const { return static_cast<int>(layers.size()); }
  /// The routed experts of a layer that has them, or 0 for a dense model.
  int experts() const;

  /// As transformers counts them, and so without the prediction layers.
  double parameters() const;
  double predictionParameters() const;
};

} // namespace schedc::planner
