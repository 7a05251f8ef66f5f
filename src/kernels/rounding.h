// The last step of the portable integer kernels. They compute in plain loops, which are compiled once and without
// fused multiply-adds, and round in a micro-kernel, so their results do not depend on the instruction set.
#pragma once

#include <algorithm>

#include "kernels/elementwise.h"

namespace qfuse::kernels {

/// Rounds `count` values to bytes. `compute(first, size, values)` gives a part of them, in steps of the output.
template <class Compute>
void round_computed(const Context& context, std::int64_t count, ByteRounding rounding, std::byte* output,
                    Compute compute) {
  constexpr std::int64_t kPart = 1024;
  alignas(64) float values[kPart];
  for (std::int64_t first = 0; first < count; first += kPart) {
    const std::int64_t size = std::min(kPart, count - first);
    compute(first, size, values);
    context.vectors().quantize(values, size, 1, rounding, output + first);
  }
}

/// Reads int8 and uint8 alike as uint8, in the same order: int8 is moved up by 128.
class UnsignedBytes {
 public:
  UnsignedBytes(const ByteInput& input, std::int64_t first)
      : values_(input.values + first), flip_(input.params.is_signed ? std::byte{0x80} : std::byte{0}) {}

  std::uint8_t operator[](std::int64_t index) const { return static_cast<std::uint8_t>(values_[index] ^ flip_); }

 private:
  const std::byte* values_;
  std::byte flip_;
};

}  // namespace qfuse::kernels
