// Without VNNI, x86 kernels add two neighbouring uint8 * int8 products in a saturating int16 (vpmaddubsw).
// 255 * 128 still fits, so a pair of weights whose sum is within 128 is safe for every input.
#pragma once

namespace qfuse {

inline constexpr int kLargestPairSum = 128;

constexpr bool obeys_pair_rule(int first, int second) {
  return first + second >= -kLargestPairSum && first + second <= kLargestPairSum;
}

}  // namespace qfuse
