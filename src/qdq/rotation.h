// Rotating each block of a layer's input channels spreads a large value over the block, so that one scale suits the
// whole row. The weight's rotation undoes it. The matrix is Hadamard's, with fixed random signs: without them, a block
// of positive values would pile up in its first channel.
#pragma once

#include <span>

#include "ir/patch.h"

namespace qfuse::qdq {

/// The block size for rows of that length, or 0 if none divides it.
std::int64_t rotation_block(std::int64_t channels);

enum class Turn { forth, back };

/// In place. `block` is a power of two that divides the length.
void rotate_blocks(std::span<float> values, std::int64_t block, Turn turn = Turn::forth);

/// A copy of a float32 matrix whose output channels lie along `channel_axis`.
Tensor rotated_weight(const Tensor& weight, std::size_t channel_axis, std::int64_t block, Turn turn = Turn::forth);

/// Adds the float nodes that rotate a value's last axis, but for the last one, which it returns without an output.
/// They need no rank, and take empty tensors.
ir::NodeSpec rotation_of(const ir::Value& value, std::int64_t block, Turn turn, ir::Patch& patch);

/// The size of the blocks if the value is such a rotation's result, perhaps scaled by token and rounded. Otherwise 0.
std::int64_t rotation_behind(const ir::Value& value);

}  // namespace qfuse::qdq
