#include "pipeline/sized/matrices.h"

#include <numeric>

#include "core/shape.h"
#include "pipeline/assembly.h"
#include "pipeline/precedent.h"
#include "qdq/embeddings.h"
#include "qdq/matrix_product.h"

namespace qfuse::pipeline {
namespace {

/// A smaller one would save less than its new nodes take.
constexpr std::size_t kSmallestMatrix = 2048;

std::vector<std::int64_t> block_sizes_for(const Settings& settings) {
  return settings.block_size ? std::vector<std::int64_t>{*settings.block_size} : std::vector<std::int64_t>{32, 64, 128};
}

bool is_left_to_job(const ir::Node& node, const qdq::Choices& choices) {
  const qdq::NodeChoice choice = qdq::choice_for(choices, node.display_name());
  return choice.treatment != Treatment::excluded && !qdq::is_dynamic(choice.treatment) &&
         !(choice.pinned && choice.weights);
}

bool may_be_packed(const qdq::Layer& layer, const qdq::Choices& choices) {
  return layer.is_matrix() && layer.has_plain_channels() && !qdq::factor_obstacle(*layer.node) &&
         !layer.input().constant() && layer.weight().size() >= kSmallestMatrix && is_left_to_job(*layer.node, choices);
}

float finite_square(float value) { return value * value < std::numeric_limits<float>::infinity() ? value * value : 0; }

/// Returns the sum of each row.
std::vector<float> add_squares(const Tensor& gradient, std::vector<float>& sums) {
  const std::span<const float> values = gradient.values<float>();
  const std::size_t width = gradient.shape().back();
  sums.resize(width);
  std::vector<float> by_row(values.size() / width), squares(width);
  for (std::size_t row = 0; row < by_row.size(); ++row) {
    std::ranges::transform(values.subspan(row * width, width), squares.begin(),
                           [](float x) { return finite_square(x); });
    std::ranges::transform(sums, squares, sums.begin(), std::plus());
    by_row[row] = std::reduce(squares.begin(), squares.end());
  }
  return by_row;
}

void add_inputs(const Tensor& input, std::span<const float> token_weights, SizedMatrix& matrix) {
  const std::int64_t depth = matrix.by_channel().columns;
  if (std::cmp_not_equal(input.size(), token_weights.size() * depth)) return;
  MatrixSensitivity& sums = matrix.sensitivity;
  sums.inputs.resize(depth);
  sums.means.resize(depth + 1);
  std::vector<float> squares(depth);
  for (std::size_t token = 0; token < token_weights.size(); ++token) {
    const std::span<const float> values = input.values<float>().subspan(token * depth, depth);
    const float weight = token_weights[token];
    std::ranges::transform(values, squares.begin(), [&](float value) { return weight * finite_square(value); });
    std::ranges::transform(values, sums.means, sums.means.begin(),
                           [&](float value, float sum) { return sum + weight * value; });
    sums.means.back() += weight;
    std::ranges::transform(sums.inputs, squares, sums.inputs.begin(), std::plus());
    std::size_t at = 0;
    for (const std::int64_t size : matrix.block_sizes) {
      sums.peaks.resize(std::max<std::size_t>(sums.peaks.size(), at + divide_up(depth, size)));
      for (std::int64_t first = 0; first < depth; first += size)
        sums.peaks[at++] += std::ranges::max(std::span(squares).subspan(first, std::min(size, depth - first)));
    }
  }
}

}  // namespace

double MatrixSensitivity::varying_share() const {
  constexpr double kLeast = 0.01;
  if (means.empty()) return 1;
  const double of_means = std::transform_reduce(means.begin(), means.end() - 1, means.begin(), 0.0) / means.back();
  const double share = 1 - of_means / std::reduce(inputs.begin(), inputs.end(), 0.0);
  return std::isfinite(share) ? std::max(share, kLeast) : 1;
}

std::vector<const ir::Node*> SizedMatrix::readers() const {
  std::vector<const ir::Node*> nodes = layers;
  nodes.insert(nodes.end(), gathers.begin(), gathers.end());
  return nodes;
}

std::vector<SizedMatrix> find_matrices(const FloatModel& source, const Settings& settings, const Recipe& recipe) {
  const qdq::Choices& choices = recipe.choices;
  std::vector<SizedMatrix> matrices;
  std::unordered_map<std::size_t, std::size_t> by_content;
  std::unordered_map<std::string, std::size_t> by_layer;
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    if (!may_be_packed(layer, choices)) continue;
    const auto [entry, is_new] = by_content.try_emplace(content_of(layer), matrices.size());
    if (is_new) matrices.push_back({layer.weight(), layer.layout.axis, {}, {}, block_sizes_for(settings)});
    matrices[by_layer[layer.name()] = entry->second].layers.push_back(layer.node);
  }

  std::vector<SizedMatrix> tables;
  for (const TableName& name : source.tables) {
    const ir::Value& value = *source.model.find_value(name.value);
    SizedMatrix table{.values = *value.constant(), .block_sizes = block_sizes_for(settings)};
    std::erase_if(table.block_sizes, [&](std::int64_t size) { return !qdq::takes_blocks(value, size); });
    for (const ir::Use& use : value.uses()) {
      if (use.node->is("Gather")) table.gathers.push_back(use.node);
      if (use.node->is("Gather") && !is_left_to_job(*use.node, choices)) table.block_sizes.clear();
    }
    const auto head = name.heads.empty() ? by_layer.end() : by_layer.find(name.heads[0]);
    if (head != by_layer.end()) {
      // Without blocks the two are still stored once, in 8 bits.
      SizedMatrix& tied = matrices[head->second];
      tied.block_sizes = table.block_sizes;
      tied.column_factors = restoration_of(recipe, name.heads[0]).column_factors;
      tied.gathers.insert(tied.gathers.end(), table.gathers.begin(), table.gathers.end());
    } else if (name.heads.empty()) {
      tables.push_back(std::move(table));
    }
  }
  matrices.insert(matrices.begin(), tables.begin(), tables.end());
  std::erase_if(matrices, [](const SizedMatrix& matrix) { return matrix.block_sizes.empty(); });
  return matrices;
}

void measure_sensitivities(Survey& survey, std::span<SizedMatrix> matrices) {
  std::vector<calibrate::GradientWatch> watches;
  std::unordered_map<const ir::Node*, std::vector<float>> token_weights;
  for (SizedMatrix& matrix : matrices) {
    for (const ir::Node* layer : matrix.layers) {
      // Going backwards, a layer's output comes before its input.
      std::vector<float>& weights = token_weights[layer];
      watches.push_back({layer->output()->name(), {}, [&](const Tensor&, const Tensor& gradient) {
                           weights = add_squares(gradient, matrix.sensitivity.outputs);
                         }});
      watches.push_back({layer->input(0)->name(), {}, [&](const Tensor& input, const Tensor&) {
                           if (!weights.empty()) add_inputs(input, std::exchange(weights, {}), matrix);
                         }});
    }
    for (const ir::Node* gather : matrix.gathers) {
      watches.push_back({gather->output()->name(), {}, [&](const Tensor&, const Tensor& gradient) {
                           add_squares(gradient, matrix.sensitivity.gathered);
                         }});
    }
  }
  survey.watch_gradients(std::move(watches), policy::kSizingSamples);
  for (SizedMatrix& matrix : matrices) {
    std::vector<float>& gathered = matrix.sensitivity.gathered;
    for (std::size_t i = 0; i < std::min(gathered.size(), matrix.column_factors.size()); ++i)
      gathered[i] *= matrix.column_factors[i] * matrix.column_factors[i];
  }
}

}  // namespace qfuse::pipeline
