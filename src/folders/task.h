// Measures a candidate in the terms of what the model is for.
#pragma once

#include "folders/corpus.h"

namespace qfuse::folders {

/// The graph whose output is pooled into embeddings, or null if the folder's model is for something else.
const GraphRole* embedder_of(const Layout& layout);

/// For a few samples: the name, and the tokens of the prompt and of both models' greedy continuations.
struct ShownTokens {
  std::vector<std::string> samples;
  std::vector<Tokens> tokens;
};

/// Through the folder's tokenizer. Throws as Reader does.
std::vector<GeneratedTexts> decoded(const Folder& folder, const ShownTokens& shown);

class TaskJudge {
 public:
  /// All must outlive it.
  TaskJudge(const Folder& reference, const Layout& layout, const Corpus& corpus, const RunOptions& run,
            Progress progress)
      : reference_(reference), layout_(layout), corpus_(corpus), run_(run), progress_(std::move(progress)) {}

  /// On those samples; a generator stops after the one that passes `enough_tokens`. Neighbours are among all samples.
  TaskError measure(GraphFor candidate, std::span<const std::size_t> samples,
                    std::size_t enough_tokens = SIZE_MAX) const;

  /// For a generator.
  ShownTokens generate_shown(GraphFor candidate) const;

 private:
  TaskError measure_generation(GraphFor candidate, std::span<const std::size_t> samples,
                               std::size_t enough_tokens) const;
  TaskError measure_embeddings(const GraphRole& role, GraphFor candidate, std::span<const std::size_t> samples) const;

  const Folder& reference_;
  const Layout& layout_;
  const Corpus& corpus_;
  const RunOptions& run_;
  Progress progress_;
};

}  // namespace qfuse::folders
