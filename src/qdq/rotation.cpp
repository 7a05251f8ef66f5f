#include "qdq/rotation.h"

#include <cmath>

#include "core/convert.h"
#include "core/identical.h"
#include "core/noise.h"
#include "core/strided.h"
#include "ir/queries.h"

namespace qfuse::qdq {
namespace {

Tensor matrix_of(std::int64_t block, Turn turn) {
  Tensor matrix(ElementType::float32, {block, block});
  for (std::int64_t i = 0; i < block; ++i) matrix.values<float>()[i * block + i] = 1;
  rotate_blocks(matrix.values<float>(), block, turn);
  return matrix;
}

}  // namespace

std::int64_t rotation_block(std::int64_t channels) {
  // A block costs its size in float multiply-adds for each value, and lowers a lone peak by its root.
  constexpr std::int64_t kLargest = 64, kSmallest = 16;
  const std::int64_t block = std::min(channels & -channels, kLargest);
  return block >= kSmallest ? block : 0;
}

void rotate_blocks(std::span<float> values, std::int64_t block, Turn turn) {
  constexpr std::uint64_t kSeed = 1;  // plans depend on it
  std::vector<float> signs(block);
  for (std::int64_t i = 0; i < block; ++i) signs[i] = random_sign(kSeed, i) / std::sqrt(static_cast<float>(block));
  for (float* first = values.data(); first != values.data() + values.size(); first += block) {
    if (turn == Turn::forth) std::transform(first, first + block, signs.begin(), first, std::multiplies());
    for (std::int64_t half = 1; half < block; half *= 2) {
      for (float* low = first; low != first + block; low += 2 * half) {
        for (std::int64_t i = 0; i < half; ++i) {
          const float a = low[i], b = low[half + i];
          low[i] = a + b;
          low[half + i] = a - b;
        }
      }
    }
    if (turn == Turn::back) std::transform(first, first + block, signs.begin(), first, std::multiplies());
  }
}

Tensor rotated_weight(const Tensor& weight, std::size_t channel_axis, std::int64_t block, Turn turn) {
  Tensor rows = channel_axis == 0 ? weight.clone() : transposed(weight, {1, 0});
  rotate_blocks(rows.values<float>(), block, turn);
  return channel_axis == 0 ? rows : transposed(rows, {1, 0});
}

ir::NodeSpec rotation_of(const ir::Value& value, std::int64_t block, Turn turn, ir::Patch& patch) {
  const ir::ValueType rows{ElementType::float32, std::vector<ir::Dim>{{}, {block}}};
  const ir::Value* blocks =
      patch.compute(value.name() + "_blocks",
                    {"Reshape", {&value, patch.constant("rotation_blocks", vector_tensor(Shape{-1, block}))}}, rows);
  const ir::Value* product = patch.compute(
      value.name() + "_product", {"MatMul", {blocks, patch.constant("rotation", matrix_of(block, turn))}}, rows);
  return {"Reshape", {product, patch.compute(value.name() + "_shape", {"Shape", {&value}}, {ElementType::int64})}};
}

std::int64_t rotation_behind(const ir::Value& value) {
  const ir::Node* node = value.producer();
  while (node && ir::is_any_of(*node, {"DequantizeLinear", "QuantizeLinear", "Div"})) node = node->input(0)->producer();
  const ir::Node* product = node && node->is("Reshape") ? node->input(0)->produced_by("MatMul") : nullptr;
  const Tensor* matrix = product ? product->constant_input(1) : nullptr;
  const std::int64_t block = matrix && matrix->rank() == 2 ? rotation_block(matrix->shape()[0]) : 0;
  return block > 0 && are_identical(*matrix, matrix_of(block, Turn::forth)) ? block : 0;
}

}  // namespace qfuse::qdq
