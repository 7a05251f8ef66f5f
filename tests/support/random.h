#pragma once

#include <random>

#include "qfuse/tensor.h"

namespace qfuse::testing {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Both bounds are included.
  int integer(int min, int max) { return std::uniform_int_distribution(min, max)(engine_); }
  float real(float min, float max) { return std::uniform_real_distribution(min, max)(engine_); }
  bool coin() { return integer(0, 1) == 1; }
  int pick(std::initializer_list<int> choices) {
    return choices.begin()[integer(0, static_cast<int>(choices.size()) - 1)];
  }

  std::vector<float> normal(std::size_t count, float deviation = 1) {
    std::normal_distribution distribution(0.0F, deviation);
    std::vector<float> values(count);
    for (float& value : values) value = distribution(engine_);
    return values;
  }

  std::vector<std::byte> bytes(std::size_t count) {
    std::vector<std::byte> values(count);
    for (std::byte& value : values) value = static_cast<std::byte>(engine_());
    return values;
  }

  Tensor tensor(const Shape& shape, float deviation = 1) {
    return Tensor::of(shape, normal(Tensor(ElementType::float32, shape).size(), deviation));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace qfuse::testing
