// The layers of real models on which the kernels are timed.
#pragma once

#include <algorithm>
#include <random>

#include "kernels/conv.h"
#include "qfuse/tensor.h"

namespace qfuse::kernels {

struct Layer {
  const char* name;
  std::int64_t size;  // of the square input, or the rows of a matrix if there is no kernel
  std::int64_t inputs, outputs, kernel, stride, groups = 1;

  Window window() const {
    if (kernel == 0) return {.batch = size};
    const WindowAxis axis{size, (size - 1) / stride + 1, kernel, stride, 1, kernel / 2, kernel / 2};
    return {1, {axis, axis}};
  }
  FilterShape filter() const {
    return {groups, outputs / groups, inputs / groups, window().taps(), std::max<std::int64_t>(kernel, 1)};
  }
  WeightStrides strides() const { return {filter().depth(), filter().taps, 1}; }
  std::int64_t input_size() const { return size * (kernel == 0 ? 1 : size) * inputs; }
  std::int64_t output_size() const { return window().output_pixels() * outputs; }
  std::int64_t weight_size() const { return outputs * filter().depth(); }
  std::int64_t multiply_adds() const { return output_size() * filter().depth(); }
};

inline constexpr Layer kLayers[] = {
    {"first_7x7_s2_224_3to64", 224, 3, 64, 7, 2},
    {"3x3_56_64to64", 56, 64, 64, 3, 1},
    {"3x3_28_128to128", 28, 128, 128, 3, 1},
    {"3x3_14_256to256", 14, 256, 256, 3, 1},
    {"3x3_7_512to512", 7, 512, 512, 3, 1},
    {"3x3_s2_28_128to256", 28, 128, 256, 3, 2},
    {"1x1_56_64to256", 56, 64, 256, 1, 1},
    {"1x1_14_1024to256", 14, 1024, 256, 1, 1},
    {"1x1_112_16to96", 112, 16, 96, 1, 1},
    {"depthwise_3x3_56_144", 56, 144, 144, 3, 1, 144},
    {"depthwise_3x3_s2_112_96", 112, 96, 96, 3, 2, 96},
    {"depthwise_5x5_14_672", 14, 672, 672, 5, 1, 672},
    {"gemm_1x2048x1000", 1, 2048, 1000, 0, 1},
    {"gemm_16x768x768", 16, 768, 768, 0, 1},
    {"gemm_64x768x3072", 64, 768, 3072, 0, 1},
    {"gemm_197x768x768", 197, 768, 768, 0, 1},
    {"gemm_197x3072x768", 197, 3072, 768, 0, 1},
};

/// Values from -limit to limit.
template <class T>
Tensor random_tensor(std::int64_t size, int limit) {
  std::mt19937 engine(size);
  Tensor tensor(element_type_of<T>(), {size});
  for (T& value : tensor.values<T>()) value = static_cast<T>(std::uniform_int_distribution(-limit, limit)(engine));
  return tensor;
}

}  // namespace qfuse::kernels
