// How well embeddings are kept: their directions, and who is near whom.
#pragma once

#include "qfuse/folder.h"

namespace qfuse::metrics {

enum class Pooling { mean, first, last };

using Embedding = std::vector<float>;

/// One of unit length for each row of the batch. An output with three axes has one for each token, of which those count
/// that the mask keeps; any other is flattened.
std::vector<Embedding> pooled(const Tensor& output, const Tensor* mask, Pooling pooling);

class EmbeddingPairs {
 public:
  /// Only queries are judged; the others serve as their neighbours.
  void add(const std::vector<Embedding>& reference, const std::vector<Embedding>& candidate, bool are_queries);

  /// Takes fewer neighbours where they would be more than a quarter of the samples.
  EmbeddingError error(std::size_t neighbours) const;

 private:
  std::vector<Embedding> reference_, candidate_;
  std::vector<std::size_t> queries_;
};

}  // namespace qfuse::metrics
