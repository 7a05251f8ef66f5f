// Pooling on channels-last images.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/window.h"

namespace qfuse::kernels {

struct Pooling {
  Window window;
  std::int64_t channels = 1;
  bool count_padding = false;  // an average's divisor includes the declared padding
};

void max_pool(Context& context, const Pooling& pooling, const float* input, float* output);
void max_pool(Context& context, const Pooling& pooling, const std::byte* input, bool is_signed, std::byte* output);

void average_pool(Context& context, const Pooling& pooling, const float* input, float* output);

/// Sums exactly, then rounds once: round(float(sum) * (input scale / (output scale * divisor))).
void average_pool(Context& context, const Pooling& pooling, const ByteInput& input, const ByteOutput& output);

}  // namespace qfuse::kernels
