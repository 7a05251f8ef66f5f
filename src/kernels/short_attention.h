// The operands of attention as 16-bit integers, which some CPUs multiply twice as fast as floats.
#pragma once

#include <vector>

#include "kernels/attention.h"

namespace qfuse::kernels {

/// Of four-byte elements, into a dense target.
void transpose(const void* source, std::int64_t rows, std::int64_t columns, std::int64_t stride, void* target);

/// The keys and values of one group of heads.
class ShortRows {
 public:
  /// `storage` has bytes_for() bytes.
  void round(const Context& context, const Attention& attention, const AttentionHead& head, std::byte* storage);
  static std::int64_t bytes_for(const Attention& attention, std::int64_t keys);

  /// Null if a value is not finite.
  const ShortHead* head() const { return head_.multiply ? &head_ : nullptr; }

 private:
  ShortHead head_{};
};

/// One for each group. Empty where they are not allowed, or would not pay. They lie in the context's scratch memory.
std::vector<ShortRows> round_heads(Context& context, const Attention& attention, std::span<const AttentionHead> heads);

/// Scales dense rows to the range of their integers, and gives what undoes that. False, with nothing changed, if a
/// value is not finite.
bool round_queries(const VectorKernels& microkernels, float* queries, std::int64_t rows, std::int64_t depth,
                   float* scales);

/// Rounds dense rows in place, two into one.
void pair_rows(const VectorKernels& microkernels, float* values, std::int64_t rows, std::int64_t columns);

}  // namespace qfuse::kernels
