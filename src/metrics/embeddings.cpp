#include "metrics/embeddings.h"

#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"

namespace qfuse::metrics {
namespace {

double cosine_of(const Embedding& left, const Embedding& right) {
  if (left.size() != right.size())
    fail_input("expected embeddings of one length, found {} and {}", left.size(), right.size());
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0);
}

/// In the order of their indexes.
std::vector<std::size_t> nearest(const std::vector<Embedding>& all, std::size_t query, std::size_t count) {
  std::vector<std::pair<double, std::size_t>> by_distance;
  for (std::size_t other = 0; other < all.size(); ++other) {
    const double cosine = cosine_of(all[query], all[other]);
    if (other != query) by_distance.emplace_back(std::isnan(cosine) ? INFINITY : -cosine, other);
  }
  std::ranges::partial_sort(by_distance, by_distance.begin() + static_cast<std::ptrdiff_t>(count));
  std::vector<std::size_t> indexes(count);
  for (std::size_t i = 0; i < count; ++i) indexes[i] = by_distance[i].second;
  std::ranges::sort(indexes);
  return indexes;
}

}  // namespace

std::vector<Embedding> pooled(const Tensor& output, const Tensor* mask, Pooling pooling) {
  if (output.rank() < 2 || output.size() == 0) return {};
  const std::vector<float> values = to_vector<float>(output);
  const std::size_t rows = output.shape()[0], tokens = output.rank() == 3 ? output.shape()[1] : 1,
                    width = values.size() / rows / tokens;
  const std::vector<float> kept =
      mask && mask->size() == rows * tokens ? to_vector<float>(*mask) : std::vector(rows * tokens, 1.0F);
  std::vector<Embedding> embeddings(rows, Embedding(width));
  for (std::size_t row = 0; row < rows; ++row) {
    Embedding& sum = embeddings[row];
    for (std::size_t token = row * tokens; token < (row + 1) * tokens; ++token) {
      if (kept[token] == 0) continue;
      if (pooling == Pooling::last) std::ranges::fill(sum, 0);
      std::ranges::transform(sum, std::span(values).subspan(token * width, width), sum.begin(), std::plus());
      if (pooling == Pooling::first) break;
    }
    const auto length = static_cast<float>(std::sqrt(cosine_of(sum, sum)));
    for (float& value : sum) value = length == 0 ? 0 : value / length;
  }
  return embeddings;
}

void EmbeddingPairs::add(const std::vector<Embedding>& reference, const std::vector<Embedding>& candidate,
                         bool are_queries) {
  if (reference.size() != candidate.size())
    fail_input("expected {} embeddings, as the reference gives, found {}", reference.size(), candidate.size());
  for (std::size_t i = 0; are_queries && i < reference.size(); ++i) queries_.push_back(reference_.size() + i);
  reference_.insert(reference_.end(), reference.begin(), reference.end());
  candidate_.insert(candidate_.end(), candidate.begin(), candidate.end());
}

EmbeddingError EmbeddingPairs::error(std::size_t neighbours) const {
  EmbeddingError error{.least_cosine = 1, .neighbours = std::min(neighbours, reference_.size() / 4)};
  std::vector<std::size_t> kept;
  for (const std::size_t query : queries_) {
    const double cosine = cosine_of(reference_[query], candidate_[query]);
    error.mean_cosine += cosine / static_cast<double>(queries_.size());
    if (std::isnan(cosine) || cosine < error.least_cosine) error.least_cosine = cosine;
    std::ranges::set_intersection(nearest(reference_, query, error.neighbours),
                                  nearest(candidate_, query, error.neighbours), std::back_inserter(kept));
  }
  if (const std::size_t all = error.neighbours * queries_.size(); all > 0)
    error.kept_neighbours = 100 * static_cast<double>(kept.size()) / static_cast<double>(all);
  return error;
}

}  // namespace qfuse::metrics
