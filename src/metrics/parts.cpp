#include "metrics/parts.h"

#include <numeric>
#include <unordered_set>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/noise.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"
#include "ir/queries.h"
#include "qdq/op_table.h"

namespace qfuse::metrics {
namespace {

using View = Part::View;

/// A divergence of this many nats counts as 0 dB, so that the default bar of 20 dB is 4% of perplexity.
constexpr double kUnitDivergence = 4;
constexpr std::int64_t kSmallestVocabulary = 1000;

bool moves_data(const ir::Node& node) {
  return node.is("Identity") || (node.is("Cast") && is_floating(node.input(0)->type.element)) ||
         qdq::has_role(node, qdq::Role::movement);
}

/// The values that data movement and Concat put together into this one.
ir::Values pieces_of(const ir::Value& whole) {
  ir::Values pieces;
  std::unordered_set<const ir::Value*> seen;
  for (ir::Values pending{&whole}; !pending.empty();) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    const ir::Node* producer = value->producer();
    if (!producer || !seen.insert(value).second) continue;
    if (producer->is("Concat")) {
      std::ranges::reverse_copy(producer->inputs(), std::back_inserter(pending));
    } else if (moves_data(*producer) && !producer->is("Slice") && !producer->is("Gather") && !producer->is("Split")) {
      pending.push_back(producer->input(0));
    } else {
      pieces.push_back(value);
    }
  }
  return pieces;
}

struct Origin {
  const ir::Node* layer = nullptr;
  std::int64_t channels = 0;
  bool linear = true;  // only movement, means and biases lie between
};

/// The nearest layer before a value.
Origin origin_of(const ir::Value* value) {
  Origin origin;
  while (const ir::Node* node = value ? value->producer() : nullptr) {
    if (node->is("If") && !node->subgraphs().empty()) {  // a merged decoder's branches end alike
      const ir::Values& results = node->subgraphs()[0].second->outputs();
      const auto index = static_cast<std::size_t>(std::ranges::find(node->outputs(), value) - node->outputs().begin());
      value = index < results.size() ? results[index] : nullptr;
      continue;
    }
    const Tensor* weight = node->constant_input(1);
    if (const auto layout = weight ? ir::weight_layout(*node, weight->shape()) : std::nullopt)
      return {node, layout->channels, origin.linear};
    origin.linear &=
        moves_data(*node) || node->is("GlobalAveragePool") || (node->is("Add") && (weight || node->constant_input(0)));
    value = node->input(node->constant_input(0) ? 1 : 0);
  }
  return origin;
}

void add_pieces(const ir::Value& output, std::vector<Part>& parts) {
  // A detector's heads repeat for each scale. Those that end alike hold one kind of number.
  std::map<std::pair<std::string, std::int64_t>, std::vector<std::string>> kinds;
  for (const ir::Value* piece : pieces_of(output)) {
    if (piece->type.element == ElementType::float32)
      kinds[{piece->producer()->op(), origin_of(piece).channels}].push_back(piece->name());
  }
  if (kinds.size() < 2) return;
  for (const auto& [kind, names] : kinds) {
    const std::string others = names.size() > 1 ? text(" and {} like it", names.size() - 1) : "";
    parts.push_back({output.name(), text("its part \"{}\"{}", names[0], others), View::plain, names});
  }
}

void add_float(const ir::Graph& graph, const ir::Value& value, const Part& whole, std::vector<Part>& parts) {
  const Origin origin = origin_of(&value);
  const bool from_matrix = origin.layer && (origin.layer->is("MatMul") || origin.layer->is("Gemm"));
  const bool logits = origin.linear && origin.channels > 1 && (from_matrix || (origin.layer && value.rank() == 2));
  const bool takes_tokens =
      std::ranges::any_of(graph.inputs(), [](const ir::Value* input) { return !is_floating(input->type.element); });
  if (logits && takes_tokens && value.rank() == 3 && origin.channels >= kSmallestVocabulary) {
    parts.push_back({whole.output, "its predictions", View::divergence, whole.values});
    return;
  }
  parts.push_back(whole);
  if (logits)
    parts.push_back({whole.output, whole.description + (whole.description.empty() ? "centred" : ", centred"),
                     View::centred, whole.values});
  if (whole.description.empty()) add_pieces(value, parts);
}

void add_deciders(const ir::Graph& graph, const ir::Value& output, std::vector<Part>& parts) {
  std::unordered_set<const ir::Value*> seen;
  for (ir::Values pending{&output}; !pending.empty();) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    if (!value || !value->producer() || value->produced_by("Shape") || value->produced_by("Size") ||
        !seen.insert(value).second)
      continue;
    if (!is_floating(value->type.element)) {
      std::ranges::copy(value->producer()->inputs(), std::back_inserter(pending));
    } else {
      add_float(graph, *value,
                {output.name(), text("the scores \"{}\" behind it", value->name()), View::plain, {value->name()}},
                parts);
    }
  }
}

/// Calls `visit(row)` for each stretch of the last axis of a float32 tensor.
template <class Visit>
void for_each_row(Tensor& values, Visit visit) {
  const std::size_t length = values.rank() > 0 ? values.shape().back() : 1;
  for (std::size_t start = 0; start < values.size(); start += length)
    visit(values.values<float>().subspan(start, length));
}

void centre(std::span<float> row) {
  const auto mean = static_cast<float>(std::reduce(row.begin(), row.end(), 0.0) / static_cast<double>(row.size()));
  for (float& value : row) value -= mean;
}

Tensor seen_as(View view, const Tensor& values) {
  if (view != View::centred) return values;
  Tensor centred = converted(values, ElementType::float32).clone();
  for_each_row(centred, centre);
  return centred;
}

bool may_be_probabilities(const Tensor& values) {
  constexpr float kRounding = 1e-3F;
  const Tensor floats = converted(values, ElementType::float32);
  return std::ranges::none_of(floats.values<float>(),
                              [](float value) { return value < -kRounding || value > 1 + kRounding; });
}

double rows_of(const Tensor& logits) {
  return logits.size() > 0 ? static_cast<double>(logits.size()) / static_cast<double>(logits.shape().back()) : 0;
}

/// Turns logits into a direction whose covariance is the Fisher information of their softmax.
void probe_distribution(std::span<float> row, std::uint64_t seed) {
  const float top = std::ranges::max(row);
  double total = 0, along = 0;
  for (float& value : row) total += value = std::exp(value - top);
  for (std::size_t i = 0; i < row.size(); ++i) along += std::sqrt(row[i] / total) * random_sign(seed, i);
  for (std::size_t i = 0; i < row.size(); ++i)
    row[i] = static_cast<float>(std::sqrt(row[i] / total) * random_sign(seed, i) - row[i] / total * along);
}

}  // namespace

std::vector<Part> parts_of(const ir::Graph& graph, std::span<const Decision> decisions) {
  std::vector<Part> parts;
  for (const ir::Value* output : graph.outputs()) {
    if (is_floating(output->type.element)) {
      add_float(graph, *output, {output->name(), "", View::plain, {output->name()}}, parts);
    } else if (output->type.element != ElementType::undefined) {
      add_deciders(graph, *output, parts);
    }
  }
  for (const Decision& decision : decisions) {
    for (const std::string& cause : decision.causes) {
      if (std::ranges::count(parts, std::vector{cause}, &Part::values) == 0)
        parts.push_back({decision.output, text("the values \"{}\" behind it", cause), View::plain, {cause}});
    }
  }
  return parts;
}

double divergence_db(double nats) {
  return std::isnan(nats) ? -INFINITY : 10 * std::log10(kUnitDivergence / std::max(nats, 0.0));
}

bool predicts_tokens(const ir::Graph& graph) {
  return std::ranges::count(parts_of(graph, {}), View::divergence, &Part::view) > 0;
}

bool may_hold_class_scores(const ir::Value& output, std::int64_t row_length) {
  for (const ir::Value* value = &output; value && value->producer();) {
    const ir::Node& node = *value->producer();
    if (ir::is_any_of(node, {"Softmax", "LogSoftmax"})) return true;
    if (has_trait(node, ir::kNormalizesRows) || ir::match_normalization(node)) return false;
    if (qdq::has_role(node, qdq::Role::layer)) {
      const Tensor* weight = node.input(1) ? ir::stored_tensor(*node.input(1)) : nullptr;
      const auto layout = weight ? ir::weight_layout(node, weight->shape()) : std::nullopt;
      return !layout || layout->channels == row_length;
    }
    value = node.input(node.constant_input(0) ? 1 : 0);
  }
  return true;
}

double signal_power(View view, const Tensor& values) {
  // A divergence is half the variance of the logits' error.
  if (view == View::divergence) return 2 * kUnitDivergence * rows_of(values);
  const Tensor floats = converted(seen_as(view, values), ElementType::float32);
  double power = 0;
  for (const float value : floats.values<float>())
    power += std::isfinite(value) ? static_cast<double>(value) * value : 0;
  return power;
}

Tensor random_probe(View view, const Tensor& values, double power, std::uint64_t seed) {
  Tensor probe = values.clone();
  const auto size = static_cast<float>(power > 0 ? 1 / std::sqrt(power) : 0);
  std::uint64_t index = 0;
  for_each_row(probe, [&](std::span<float> row) {
    const std::uint64_t row_seed = scrambled(seed, index++);
    if (view == View::divergence) {
      probe_distribution(row, row_seed);
    } else {
      for (std::size_t i = 0; i < row.size(); ++i) row[i] = random_sign(row_seed, i);
    }
    if (view == View::centred) centre(row);
    for (float& value : row) value = std::isfinite(value) ? value * size : 0;
  });
  return probe;
}

void PartError::add(const Tensor& reference, const Tensor& actual) {
  numbers_ += reference.size();
  if (view_ != View::divergence) {
    const Tensor expected = seen_as(view_, reference);
    by_sample_.is_absolute = by_sample_.is_absolute && may_be_probabilities(expected);
    return error_.add(expected, seen_as(view_, actual));
  }
  if (reference.shape() != actual.shape() || reference.size() == 0) return;
  divergence_ += kl_divergence(reference, actual) * rows_of(reference);
  rows_ += rows_of(reference);
}

void PartError::end_sample() {
  constexpr std::size_t kFewNumbers = 16;
  const std::size_t numbers = std::exchange(numbers_, 0);
  if (numbers == 0) return;
  const SampleErrors::Powers total{error_.signal() + kUnitDivergence * rows_, error_.noise() + divergence_};
  if (std::isfinite(total.noise))
    by_sample_.samples.push_back({total.signal - ended_.signal, total.noise - ended_.noise});
  by_sample_.has_few_numbers |= numbers < kFewNumbers;
  by_sample_.are_means = rows_ >= static_cast<double>(kFewNumbers * by_sample_.samples.size()) && rows_ > 0;
  ended_ = total;
}

std::optional<double> PartError::divergence() const {
  return rows_ > 0 ? std::optional(divergence_ / rows_) : std::nullopt;
}

double PartError::sqnr_db() const { return rows_ == 0 ? error_.sqnr_db() : divergence_db(divergence_ / rows_); }

}  // namespace qfuse::metrics
