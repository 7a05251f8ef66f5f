// How well a model does its task: top-1 accuracy against labels, and a language model's perplexity.
#pragma once

#include "ir/ir.h"
#include "qfuse/compare.h"

namespace qfuse::metrics {

/// The accuracy of two models on the same rows.
class PairedAccuracy {
 public:
  /// The labels must outlive it.
  explicit PairedAccuracy(std::span<const std::int64_t> labels) : labels_(labels) {}

  void add(const Tensor& reference_scores, const Tensor& candidate_scores);

  /// Does nothing without labels. Throws InputError if some were left over.
  void write_to(Comparison& comparison) const;

 private:
  std::span<const std::int64_t> labels_;
  std::size_t rows_ = 0;
  std::size_t classes_ = 0;
  std::size_t both_right_ = 0;
  std::size_t lost_ = 0;
  std::size_t gained_ = 0;
};

/// Whether guessing could have got that many rows right. Such labels are wrong, and no damage would show on them.
bool is_at_chance(std::size_t right, std::size_t rows, std::size_t classes);

/// Agresti and Min's interval: Wald's, with half a count added to each of the four outcomes of a pair.
AccuracyChange accuracy_change(std::size_t rows, std::size_t lost, std::size_t gained);

/// Which of a language model's inputs hold the tokens and their mask.
struct TokenInputs {
  std::size_t tokens;
  std::optional<std::size_t> mask;
};

using FirstOutput = FunctionRef<Tensor(const std::vector<Tensor>&)>;

/// Empty unless the model predicts next tokens: `scores`, its first output for `inputs`, has a column for each row of
/// the table that an input indexes, and does not look ahead.
std::optional<TokenInputs> find_token_inputs(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tensor& scores, FirstOutput run);

class Perplexity {
 public:
  /// Counts each token that is not masked and follows another such.
  void add(const TokenInputs& roles, const std::vector<Tensor>& inputs, const Tensor& logits);

  std::optional<double> value() const;

 private:
  double surprise_ = 0;
  std::size_t tokens_ = 0;
};

}  // namespace qfuse::metrics
