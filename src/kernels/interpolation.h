// Linear interpolation of bytes along any number of axes.
#pragma once

#include <span>
#include <vector>

#include "kernels/elementwise.h"

namespace qfuse::kernels {

struct InterpolatedAxis {
  std::int64_t input = 1;
  std::vector<float> positions;  // in the input, of each output index; empty for an axis that stays as it is

  std::int64_t output() const { return positions.empty() ? input : std::ssize(positions); }
};

/// No axis may be empty. Rounds once, at the end.
void interpolate(Context& context, std::span<const InterpolatedAxis> axes, const ByteInput& input,
                 const ByteOutput& output);

}  // namespace qfuse::kernels
