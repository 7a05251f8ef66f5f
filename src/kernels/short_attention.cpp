#include "kernels/short_attention.h"

#include <algorithm>
#include <cmath>

#include "core/planes.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

constexpr std::int64_t kChunkKeys = ShortHead::kKeys;

/// The greatest query or key at which no score overflows.
float most_for(std::int64_t depth) {
  return std::min<float>(INT16_MAX, std::floor(std::sqrt(0x1p31F / static_cast<float>(depth))) - 1);
}

/// The step of integers up to `most`. NaN if a value is not finite.
float step_for(const VectorKernels& microkernels, const float* values, std::int64_t count, float most) {
  float min = 0, max = 0;
  microkernels.rows.extremes(values, count, &min, &max);
  const float peak = std::max(-min, max);
  return std::isfinite(peak) ? std::max(peak, 1e-30F) / most : NAN;
}

}  // namespace

void transpose(const void* source, std::int64_t rows, std::int64_t columns, std::int64_t stride, void* target) {
  copy_plane(static_cast<const std::byte*>(source), {4, columns, rows, 1, stride}, static_cast<std::byte*>(target));
}

std::int64_t ShortRows::bytes_for(const Attention& attention, std::int64_t keys) {
  return round_up(divide_up(keys, kChunkKeys) * (kChunkKeys * (attention.depth + attention.width) * 2 + 8), 64);
}

void ShortRows::round(const Context& context, const Attention& attention, const AttentionHead& head,
                      std::byte* storage) {
  const VectorKernels& microkernels = context.vectors();
  const std::int64_t depth = attention.depth, width = attention.width, chunks = divide_up(head.keys, kChunkKeys);
  std::byte *const keys = storage, *const values = keys + chunks * kChunkKeys * depth * 2;
  auto* const scales = reinterpret_cast<float*>(values + chunks * kChunkKeys * width * 2);
  std::vector<float> rows(kChunkKeys * std::max(depth, width)), halves(rows.size());
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t first = chunk * kChunkKeys, count = std::min(kChunkKeys, head.keys - first);
    const auto gather = [&](const MatrixView& matrix, std::int64_t columns, float most) {
      copy_plane(reinterpret_cast<const std::byte*>(matrix.values + first * matrix.row_stride),
                 {4, count, columns, matrix.row_stride, matrix.column_stride},
                 reinterpret_cast<std::byte*>(rows.data()));
      std::fill(rows.begin() + count * columns, rows.begin() + kChunkKeys * columns, 0.0F);
      return step_for(microkernels, rows.data(), count * columns, most);
    };
    scales[chunk] = gather(head.key, depth, most_for(depth));
    if (std::isnan(scales[chunk])) return;
    const std::int64_t pairs = kChunkKeys * depth / 2;
    transpose(rows.data(), pairs, 2, 2, halves.data());
    microkernels.attention.round_pairs(halves.data(), &halves[pairs], pairs, 1 / scales[chunk],
                                       keys + first * depth * 2);

    scales[chunks + chunk] = gather(head.value, width, ShortHead::kMostValue);
    if (std::isnan(scales[chunks + chunk])) return;
    for (std::int64_t pair = 0; pair < kChunkKeys / 2; ++pair) {
      microkernels.attention.round_pairs(&rows[2 * pair * width], &rows[(2 * pair + 1) * width], width,
                                         1 / scales[chunks + chunk],
                                         reinterpret_cast<std::byte*>(&halves[pair * width]));
    }
    transpose(halves.data(), kChunkKeys / 2, width, width, values + first * width * 2);
  }
  head_ = {context.isa().tiles->winograd.tile.multiply, keys, values, scales, scales + chunks};
}

std::vector<ShortRows> round_heads(Context& context, const Attention& attention, std::span<const AttentionHead> heads) {
  // Rounding a key costs as much as so many queries gain on it.
  constexpr std::int64_t kLeastQueries = 128;
  const WinogradKernels& shorts = context.isa().tiles->winograd;
  const std::int64_t keys = std::ranges::max(heads, {}, &AttentionHead::keys).keys;
  // A step is two products, for which floats take a cycle.
  const bool pays = shorts.tile.multiply && shorts.step_cycles < 1 && context.vectors().attention.round_pairs &&
                    attention.queries * attention.group >= kLeastQueries && keys >= kLeastQueries;
  if (!attention.allows_shorts || !pays || attention.depth % 2 != 0) return {};
  std::vector<ShortRows> groups(heads.size() / attention.group);
  const std::int64_t bytes = ShortRows::bytes_for(attention, keys);
  std::byte* const storage = context.scratch(groups.size() * bytes);
  context.parallel_for(std::ssize(groups), bytes / 2, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      groups[i].round(context, attention, heads[i * attention.group], storage + i * bytes);
  });
  return groups;
}

bool round_queries(const VectorKernels& microkernels, float* queries, std::int64_t rows, std::int64_t depth,
                   float* scales) {
  const float most = most_for(depth);
  for (std::int64_t row = 0; row < rows; ++row)
    scales[row] = step_for(microkernels, queries + row * depth, depth, most);
  if (std::any_of(scales, scales + rows, [](float scale) { return std::isnan(scale); })) return false;
  for (std::int64_t row = 0; row < rows; ++row, queries += depth)
    std::transform(queries, queries + depth, queries, [factor = 1 / scales[row]](float x) { return x * factor; });
  return true;
}

void pair_rows(const VectorKernels& microkernels, float* values, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t pair = 0; pair < rows / 2; ++pair) {
    microkernels.attention.round_pairs(values + 2 * pair * columns, values + (2 * pair + 1) * columns, columns, 1,
                                       reinterpret_cast<std::byte*>(values + pair * columns));
  }
}

}  // namespace qfuse::kernels
