#include "harness/weight_error.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/strided.h"
#include "harness/channel_map.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "metrics/deviation.h"
#include "qdq/matrix_product.h"
#include "qdq/op_table.h"
#include "qdq/rotation.h"

namespace qfuse::harness {
namespace {

/// `exact`, with a factor on each index of its first axis, and on each of its second within a group of the first,
/// chosen by alternating least squares to come closest to `found`.
Tensor rescaled_toward(const Tensor& exact, const Tensor& found, std::size_t groups) {
  constexpr int kRounds = 12;
  Tensor result = exact.clone();
  const std::span<float> values = result.values<float>();
  const std::span<const float> targets = found.values<float>();
  const std::size_t rows = exact.shape()[0], columns = exact.shape()[1], taps = exact.size() / rows / columns;
  const auto for_each_weight = [&](bool by_row, auto visit) {
    for (std::size_t row = 0, at = 0; row < rows; ++row) {
      const std::size_t first_column = row * groups / rows * columns;
      for (std::size_t column = 0; column < columns; ++column) {
        for (std::size_t tap = 0; tap < taps; ++tap) visit(by_row ? row : first_column + column, at++);
      }
    }
  };
  for (int round = 0; round < 2 * kRounds; ++round) {
    std::vector<double> products(std::max(rows, groups * columns)), powers(products.size());
    for_each_weight(round % 2 == 0, [&](std::size_t line, std::size_t at) {
      products[line] += static_cast<double>(values[at]) * targets[at];
      powers[line] += static_cast<double>(values[at]) * values[at];
    });
    for (std::size_t line = 0; line < products.size(); ++line)
      products[line] = products[line] > 0 ? products[line] / powers[line] : 1;
    for_each_weight(round % 2 == 0,
                    [&](std::size_t line, std::size_t at) { values[at] *= static_cast<float>(products[line]); });
  }
  return result;
}

/// Reads some rows of a packed matrix by multiplying it with unit vectors, so that only the operator knows the packing.
std::optional<TensorPair> packed_rows(const Tensor& exact, const ir::Node& layer, Simulation& candidate) {
  constexpr std::int64_t kMostRows = 128;
  if (exact.shape() != Shape{layer.integer("K", 0), layer.integer("N", 0)}) return std::nullopt;
  const auto is_fixed = [](const ir::Value* input) { return !input || input->constant(); };
  if (!std::all_of(layer.inputs().begin() + 1, layer.inputs().end(), is_fixed)) return std::nullopt;
  const std::int64_t depth = exact.shape()[0], width = exact.shape()[1], rows = std::min(depth, kMostRows);
  Tensor units(ElementType::float32, {rows + 1, depth}), wanted(ElementType::float32, {rows, width});
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t chosen = row * depth / rows;
    units.values<float>()[row * depth + chosen] = 1;
    std::ranges::copy(exact.values<float>().subspan(chosen * width, width), &wanted.values<float>()[row * width]);
  }
  Trace trace{{layer.input(0), units}};
  candidate.interpreter().run(layer, trace);
  std::vector<float> found = to_vector<float>(trace.at(layer.output()));
  for (std::int64_t i = 0; i < rows * width; ++i)
    found[i] -= found[rows * width + i % width];  // the last row is the bias
  found.resize(wanted.size());
  return TensorPair{wanted, Tensor::of(wanted.shape(), found)};
}

/// An integer layer's weight less its zero points. Its scales may be anywhere in the graph, so they are left out.
Tensor centred_integers(const ir::Node& layer) {
  const Tensor *integers = layer.constant_input(1),
               *zero_point = layer.constant_input(ir::traits_of(layer.op()).positions().weight.zero_point);
  const std::vector<float> zeros = zero_point ? to_vector<float>(*zero_point) : std::vector{0.0F};
  std::vector<float> values = to_vector<float>(*integers);
  const std::size_t run = layer.is("ConvInteger") ? values.size() / integers->shape()[0] : 1;
  for (std::size_t i = 0; i < values.size() && !zeros.empty(); ++i) values[i] -= zeros[i / run % zeros.size()];
  return Tensor::of(integers->shape(), values);
}

/// For the constant of an Add, a Gather and the like.
std::optional<double> operand_sqnr_db(const ir::Node& reference, const ir::Node& rounded, const Simulation& candidate) {
  for (std::size_t i = 0; i < rounded.inputs().size() && rounded.op() == reference.op(); ++i) {
    const Tensor *exact = ir::float_constant(reference, i), *found = ir::float_constant(rounded, i);
    if (exact && found && exact->size() == found->size() && candidate.is_rounded_constant(rounded.input(i)))
      return metrics::sqnr_between(*exact, *found);
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> weight_sqnr_db(const ir::Node& reference, const ir::Node& rounded, Simulation& candidate,
                                     bool rescaled) {
  if (!qdq::has_role(reference, qdq::Role::layer))
    return rescaled ? std::nullopt : operand_sqnr_db(reference, rounded, candidate);
  const Tensor *weight = ir::float_constant(reference, 1), *stored = rounded.constant_input(1);
  if (!weight || !stored || weight->rank() < 2 || weight->size() == 0) return std::nullopt;
  const bool flipped = weight->rank() == 2 && reference.integer("transB", 0) != rounded.integer("transB", 0);
  std::optional<TensorPair> pair = TensorPair{flipped ? transposed(*weight, {1, 0}) : *weight, *stored};
  if (rounded.is("MatMulNBits", ir::kMicrosoft)) {
    pair = packed_rows(pair->reference, rounded, candidate);
  } else if (stored->shape() != pair->reference.shape()) {
    return std::nullopt;
  } else if (is_8_bit(stored->type())) {
    pair->candidate = centred_integers(rounded);
    rescaled = true;
  }
  if (!pair || pair->candidate.type() != ElementType::float32) return std::nullopt;
  auto& [exact, found] = *pair;
  const std::int64_t block = found.rank() == 2 ? qdq::rotation_behind(*rounded.input(0)) : 0;
  if (block > 0 && qdq::is_matrix_product(rounded) && found.shape()[1 - qdq::channel_axis(rounded)] % block == 0) {
    found = qdq::rotated_weight(found, qdq::channel_axis(rounded), block, qdq::Turn::back);
    rescaled = true;
  }
  return metrics::sqnr_between(rescaled ? rescaled_toward(exact, found, reference.integer("group", 1)) : exact, found);
}

std::optional<bool> is_reparametrized(const ir::Node& reference, const ir::Node& rounded, Simulation& candidate) {
  constexpr double kFactorsGainDb = 3, kRoundingDb = 35, kSameBiasDb = 40;
  if (!qdq::has_role(reference, qdq::Role::layer)) {
    constexpr double kSameOperandDb = 25;  // one scale serves the whole constant
    return operand_sqnr_db(reference, rounded, candidate) > kSameOperandDb ? std::optional(false) : std::nullopt;
  }
  if (!qdq::has_role(rounded, qdq::Role::layer)) return std::nullopt;
  const std::optional<double> plain = weight_sqnr_db(reference, rounded, candidate, false),
                              fitted = weight_sqnr_db(reference, rounded, candidate, true);
  if (!plain || !fitted) return std::nullopt;
  // Factors can explain all of a very small weight's rounding.
  if (*plain < kRoundingDb && *fitted > *plain + kFactorsGainDb) return true;
  const Tensor *bias = reference.constant_input(2), *rounded_bias = rounded.constant_input(2);
  if (bias && rounded_bias) return metrics::sqnr_between(*bias, *rounded_bias) < kSameBiasDb;
  return reference.input(2) != nullptr || rounded.input(2) != nullptr;
}

bool has_scaled_bias(const ir::Node& reference, const ir::Node& rounded, const std::vector<float>& factors) {
  constexpr double kSameBiasDb = 25;  // the factors are estimates
  if (!qdq::has_role(reference, qdq::Role::layer) || !qdq::has_role(rounded, qdq::Role::layer)) return false;
  if (!reference.input(2) && !rounded.input(2)) return true;
  const Tensor *bias = reference.constant_input(2), *rounded_bias = rounded.constant_input(2);
  if (!bias || !rounded_bias || bias->size() != factors.size()) return false;
  std::vector<float> scaled = to_vector<float>(*bias);
  std::ranges::transform(scaled, factors, scaled.begin(), std::multiplies());
  return metrics::sqnr_between(vector_tensor(scaled), *rounded_bias) > kSameBiasDb;
}

}  // namespace qfuse::harness
