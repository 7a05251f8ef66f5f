#include "kernels/unpacked.h"

#include <algorithm>

#include "core/shape.h"

namespace qfuse::kernels {

void multiply_unpacked(const Context& context, std::int64_t rows, const float* input, const FilterShape& shape,
                       const float* weights, WeightStrides strides, std::span<const float> bias, float* output) {
  // Narrower strips would fetch a row-major matrix in pieces too short for the prefetcher.
  constexpr std::int64_t kColumns = 128, kRows = 256;
  const std::int64_t cost = (rows + 4) * shape.inputs * kColumns / 16;
  context.parallel_for(divide_up(shape.outputs, kColumns), cost, [&](std::int64_t begin, std::int64_t end) {
    Context own(context.isa());
    std::vector<float> sums(std::min(rows, kRows) * kColumns);
    for (std::int64_t first = begin * kColumns; first < std::min(end * kColumns, shape.outputs); first += kColumns) {
      const std::int64_t width = std::min(kColumns, shape.outputs - first);
      const FloatFilter filter =
          pack_filter(own.isa(), {.outputs = width, .inputs = shape.inputs}, weights + first * strides.output, strides);
      for (std::int64_t top = 0; top < rows; top += kRows) {
        const std::int64_t height = std::min(kRows, rows - top);
        convolve(own, {.batch = height}, input + top * shape.inputs, filter,
                 {bias.empty() ? bias : bias.subspan(first, width)}, sums.data());
        for (std::int64_t row = 0; row < height; ++row)
          std::copy_n(&sums[row * width], width, output + (top + row) * shape.outputs + first);
      }
    }
  });
}

}  // namespace qfuse::kernels
