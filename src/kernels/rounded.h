// Products with blocked weights on integers: each block of each input row is rounded to int8 at its own scale. They
// give the same bits on every instruction set. The weights are kept in as few bits as they use, since the time of a
// single row is that of reading them.
#pragma once

#include "kernels/blocked.h"

namespace qfuse::kernels {

/// Whether the input can be rounded in the same blocks.
bool allows_rounded_input(const BlockedShape& shape);

struct RoundedFilter {
  BlockedShape shape;  // with the bits that the codes use
  int width;
  bool short_scales;
  std::vector<std::byte> shared_zero_points;  // a panel's, if all are equal
  std::shared_ptr<std::byte> panels;          // as in CodePanel

  std::int64_t parameter_bytes() const {
    return std::int64_t{width} * ((short_scales ? 2 : 4) + (shared_zero_points.empty() ? 1 : 0));
  }
  std::int64_t block_bytes() const { return parameter_bytes() + width * shape.block_size * shape.bits / 8; }
};

/// The weights share bytes, and their zero points are codes.
RoundedFilter pack_rounded(const Isa& isa, const BlockedShape& shape, const BlockedWeights& weights);

struct RoundedLayer {
  const RoundedFilter* filter;
  std::span<const float> bias;  // empty, or a value per output
  std::span<const Link> chain;
  std::byte* output;
  std::int64_t output_stride;  // in elements
};

/// Layers of one depth that read the same input. It is rounded once for each block size, and the threads meet once.
void multiply(Context& context, std::int64_t rows, const float* input, std::span<const RoundedLayer> layers);

}  // namespace qfuse::kernels
