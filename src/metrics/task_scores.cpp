#include "metrics/task_scores.h"

#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/op_traits.h"
#include "metrics/deviation.h"
#include "metrics/errors.h"

namespace qfuse::metrics {
namespace {

/// Whether the value, perhaps reshaped or cast, indexes a table of that many rows.
bool indexes_table(const ir::Value& value, std::int64_t rows, int steps_left = 16) {
  return steps_left > 0 && std::ranges::any_of(value.uses(), [&](const ir::Use& use) {
           const ir::Node& node = *use.node;
           if (node.is("Gather") && use.index == 1) {
             const auto& shape = node.input(0)->type.shape;
             return shape && shape->size() == 2 && shape->front().size == rows;
           }
           const bool passes = has_trait(node, ir::kCopies | ir::kCasts | ir::kReshapes);
           return passes && use.index == 0 && indexes_table(*node.output(), rows, steps_left - 1);
         });
}

bool looks_like_mask(const Tensor& tensor) {
  const auto values = to_vector<double>(tensor);
  return std::ranges::count(values, 1) > 0 && std::ranges::all_of(values, [](double x) { return x == 0 || x == 1; });
}

/// The positions whose next token counts.
std::vector<std::size_t> predicting_positions(const TokenInputs& roles, const std::vector<Tensor>& inputs) {
  const Tensor& tokens = inputs[roles.tokens];
  const bool masked = roles.mask && inputs[*roles.mask].shape() == tokens.shape();
  const auto present = masked ? to_vector<float>(inputs[*roles.mask]) : std::vector(tokens.size(), 1.0F);
  std::vector<std::size_t> positions;
  for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
    if ((at + 1) % tokens.shape().back() != 0 && present[at] != 0 && present[at + 1] != 0) positions.push_back(at);
  }
  return positions;
}

Tensor row_of(const Tensor& scores, std::size_t row) {
  const Tensor floats = converted(scores, ElementType::float32);
  const auto values = floats.values<float>().subspan(row * scores.shape().back(), scores.shape().back());
  return vector_tensor(std::vector(values.begin(), values.end()));
}

/// A model that fills in blanks has the same shapes, but sees the token that it would be asked to predict.
bool is_causal(const TokenInputs& roles, std::vector<Tensor> inputs, const Tensor& scores, FirstOutput run) {
  constexpr double kUnchangedDb = 80;
  const std::vector<std::size_t> positions = predicting_positions(roles, inputs);
  if (positions.empty()) return false;
  Tensor& tokens = inputs[roles.tokens];
  std::vector<std::int64_t> changed = to_vector<std::int64_t>(tokens);
  changed[positions[0] + 1] = (changed[positions[0] + 1] + 1) % scores.shape().back();
  tokens = converted(Tensor::of(tokens.shape(), changed), tokens.type());
  const Tensor again = run(inputs);
  return again.shape() == scores.shape() &&
         sqnr_between(row_of(scores, positions[0]), row_of(again, positions[0])) > kUnchangedDb;
}

}  // namespace

void PairedAccuracy::add(const Tensor& reference_scores, const Tensor& candidate_scores) {
  if (labels_.empty()) return;
  const std::vector<std::int64_t> expected = top_classes(reference_scores), found = top_classes(candidate_scores);
  if (expected.size() != found.size())
    fail_input("labels: the reference gives {} rows of scores, and the candidate {}", expected.size(), found.size());
  for (std::size_t row = 0; row < expected.size(); ++row) {
    if (rows_ == labels_.size()) fail_input("labels: there are only {}, and more samples than that", labels_.size());
    const auto classes = static_cast<std::int64_t>(reference_scores.size() / expected.size());
    classes_ = classes;
    const std::int64_t label = labels_[rows_++];
    if (label < 0 || label >= classes)
      fail_input("labels: expected a class from 0 to {}, found {}", classes - 1, label);
    if (expected[row] == label) {
      ++(found[row] == label ? both_right_ : lost_);
    } else if (found[row] == label) {
      ++gained_;
    }
  }
}

void PairedAccuracy::write_to(Comparison& comparison) const {
  if (labels_.empty()) return;
  if (rows_ != labels_.size())
    fail_input("labels: expected {}, one per row of scores, found {}", rows_, labels_.size());
  comparison.reference_top1 = 100 * static_cast<double>(both_right_ + lost_) / static_cast<double>(rows_);
  comparison.candidate_top1 = 100 * static_cast<double>(both_right_ + gained_) / static_cast<double>(rows_);
  comparison.top1_change = accuracy_change(rows_, lost_, gained_);
  comparison.labels_at_chance = is_at_chance(both_right_ + lost_, rows_, classes_);
  if (comparison.labels_at_chance)
    comparison.warnings.emplace_back(
        "the float model does no better than chance on these labels; check their order, and that they count from 0");
}

bool is_at_chance(std::size_t right, std::size_t rows, std::size_t classes) {
  constexpr double kDeviations = 3;
  const auto count = static_cast<double>(rows);
  const double chance = 1 / static_cast<double>(classes), spread = std::sqrt(chance * (1 - chance) / count);
  // Few rows prove nothing either way. Halfway from chance to perfect is then taken on trust.
  return static_cast<double>(right) / count < std::min(chance + kDeviations * spread, (1 + chance) / 2);
}

AccuracyChange accuracy_change(std::size_t rows, std::size_t lost, std::size_t gained) {
  constexpr double kNormalQuantile = 1.959963984540054;
  const double net = static_cast<double>(gained) - static_cast<double>(lost), padded = static_cast<double>(rows + 2);
  const double spread = kNormalQuantile * std::sqrt(static_cast<double>(lost + gained + 1) - net * net / padded);
  const auto points = [&](double count) { return std::clamp(100 * count / padded, -100.0, 100.0); };
  return {100 * net / static_cast<double>(rows), points(net - spread), points(net + spread), lost, gained};
}

std::optional<TokenInputs> find_token_inputs(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tensor& scores, FirstOutput run) {
  if (scores.rank() < 2 || scores.size() == 0 || !is_floating(scores.type())) return std::nullopt;
  const Shape positions(scores.shape().begin(), scores.shape().end() - 1);
  std::optional<std::size_t> tokens, mask;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape() != positions) continue;
    if (!tokens && indexes_table(*graph.inputs()[i], scores.shape().back())) {
      tokens = i;
    } else if (!mask && looks_like_mask(inputs[i])) {
      mask = i;
    }
  }
  if (!tokens || !is_causal({*tokens, mask}, inputs, scores, run)) return std::nullopt;
  return TokenInputs{*tokens, mask};
}

void Perplexity::add(const TokenInputs& roles, const std::vector<Tensor>& inputs, const Tensor& logits) {
  const std::vector<std::int64_t> tokens = to_vector<std::int64_t>(inputs[roles.tokens]);
  const std::int64_t words = logits.shape().back();
  if (logits.size() != tokens.size() * words) fail_input("expected a row of scores for each token");
  const Tensor floats = converted(logits, ElementType::float32);
  for (const std::size_t at : predicting_positions(roles, inputs)) {
    const auto row = floats.values<float>().subspan(at * words, words);
    surprise_ += log_sum_exp(row) - row[(tokens[at + 1] % words + words) % words];  // Gather takes negative indices
    ++tokens_;
  }
}

std::optional<double> Perplexity::value() const {
  if (tokens_ == 0) return std::nullopt;
  return std::exp(surprise_ / static_cast<double>(tokens_));
}

}  // namespace qfuse::metrics
