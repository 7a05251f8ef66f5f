// Pseudo-random bits that depend on their arguments alone, and so are the same on every platform and thread count.
#pragma once

#include <cstdint>

namespace qfuse {

/// The finalizer of SplitMix64.
constexpr std::uint64_t scrambled(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = (seed * 0x9E3779B97F4A7C15 + index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// One of `total` places from each of `count` equal stretches. A fixed stride could fall in with a period of the data.
constexpr std::uint64_t spread_place(std::uint64_t seed, std::uint64_t index, std::uint64_t count,
                                     std::uint64_t total) {
  const std::uint64_t begin = total * index / count, end = total * (index + 1) / count;
  return begin + scrambled(seed, index) % (end - begin);
}

constexpr float random_sign(std::uint64_t seed, std::uint64_t index) {
  return static_cast<float>(scrambled(seed, index) & 2) - 1;
}

}  // namespace qfuse
