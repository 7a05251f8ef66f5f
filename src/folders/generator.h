// Runs an encoder once, and then a decoder step by step through its cache.
#pragma once

#include <set>

#include "core/deadline.h"
#include "folders/feed.h"
#include "folders/layout.h"

namespace qfuse::folders {

using Tokens = std::vector<std::int64_t>;

/// A batch of one.
Tensor token_row(std::span<const std::int64_t> tokens);

/// What a folder's configuration says about generating.
struct GenerationRules {
  explicit GenerationRules(const Folder& folder);

  std::optional<std::int64_t> start;           // the first token of a decoder that follows an encoder
  std::optional<std::int64_t> beginning;       // of a text
  std::map<std::size_t, std::int64_t> forced;  // by position, as Whisper's task is
  std::set<std::int64_t> ends;
  std::size_t longest = SIZE_MAX;  // the positions that the model has
};

/// The graph that stands for one of the layout's.
using GraphFor = FunctionRef<Model(const GraphRole&)>;

class Generator {
 public:
  Generator(const Layout& layout, GraphFor graph_for, const RunOptions& options, bool keeps_all_weights = false);

  const kernels::Context& kernels() const { return first_->kernels(); }

  /// What a decoder takes of the encoder's run on the sample. Empty without an encoder.
  Sample encode(const Sample& inputs);

  /// Begins a new text, or a batch of them.
  void start(Sample encoded);

  /// Takes the next tokens, [batch, length], and gives the float32 logits of the token after each.
  Tensor step(const Tensor& tokens);

  /// Of what it holds for the next step.
  std::size_t state_bytes() const;

  /// What a graph with a past would be given for those.
  Sample inputs_for(const ir::Graph& graph, const Tensor& tokens) const;

  /// Goes on from `prompt` with the likeliest tokens, until one ends the text or there are `most` more.
  Tokens generate(Sample encoded, Tokens prompt, std::size_t most, const GenerationRules& rules);

 private:
  Tensor with_earlier(const Tensor& tokens);

  std::unique_ptr<Runner> encoder_, first_, later_;
  bool has_cache_;
  Sample state_;  // the encoder's results, and the past
  std::int64_t seen_ = 0;
  std::vector<Tokens> texts_;  // without a cache
};

/// Texts of one length that a language model draws from its own predictions, the same on every run. Past the deadline
/// they are fewer or shorter.
std::vector<Tokens> write_texts(Generator& generator, const GenerationRules& rules, std::size_t count,
                                std::size_t length, const Deadline& deadline, const Progress& progress);

}  // namespace qfuse::folders
