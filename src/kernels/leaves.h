// The contract between the portable kernels and the code compiled for one instruction set.
//
// A leaf does no allocation and no threading. This header holds plain data only: an inline function that is
// compiled with AVX-512 flags could be the copy that the linker keeps for every CPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::kernels {

/// Row stride of a block of 32-bit sums, and so the widest panel of output channels.
inline constexpr int kSumsStride = 64;

/// The bytes of input that a dense product consumes at a time: four uint8 or one float.
inline constexpr int kStepBytes = 4;

/// A leaf may read this far past the last channel of a pixel; the results there are never stored.
inline constexpr int kOverreadBytes = 64;

/// Consecutive steps of input, at `offset` bytes from the start of a row's window.
struct Span {
  std::ptrdiff_t offset;
  int steps;
};

/// sums[r][c] = initial[r][c] + the products of row r's spans with column c of the weights.
struct TileBlock {
  const std::byte* const* rows;
  int row_count;
  std::ptrdiff_t input_offset;  // added to every row: selects the group, or a depthwise panel's channels
  const Span* spans;
  int span_count;
  const std::byte* weights;  // [step][vectors * lanes] elements of four bytes
  int vectors;
  const std::byte* initial;
  std::ptrdiff_t initial_stride;  // in bytes; 0 starts every row from the same values
  std::byte* sums;
  std::size_t weight_bytes;  // as many bytes that follow the weights are prefetched
};

/// Sums are int32, wrapping on overflow, or float.
struct TileKernel {
  void (*multiply)(const TileBlock&);
  int lanes;
  int max_vectors;
  bool saturates;  // adds neighbouring products in 16 bits, so weights must obey the pair rule
};

struct IntegerTiles {
  TileKernel dense;      // a weight element is four int8, for four consecutive uint8 of input
  TileKernel depthwise;  // a weight element is one int32 within 16 bits, for its own channel's uint8
};

/// A block of sums and where its rows go. Per-column arrays are readable up to a multiple of 16 columns.
struct SumsBlock {
  const std::byte* sums;
  int rows;
  int columns;
  std::byte* output;
  std::ptrdiff_t output_stride;  // in bytes
};

/// Makes a byte of a float: round to even, add the zero point, clamp. Holds for uint8 and int8 alike.
struct ByteRounding {
  std::int32_t zero_point;
  std::int32_t min;
  std::int32_t max;
};

/// One pooling window per row, over `channels` adjacent values at each tap.
struct PoolBlock {
  const std::byte* const* rows;
  int row_count;
  const std::ptrdiff_t* taps;
  std::size_t tap_count;
  std::size_t channels;
  std::byte* output;
};

/// y = round(a * a_ratio + (b * b_ratio + offset)), by two fused multiply-adds.
struct AddTerms {
  float a_ratio;
  float b_ratio;
  float offset;
};

/// y = round(float((a - a_zero_point) * (b - b_zero_point)) * ratio).
struct MulTerms {
  std::int32_t a_zero_point;
  std::int32_t b_zero_point;
  float ratio;
};

struct BytePair {
  const std::byte* a;
  const std::byte* b;
  bool is_signed;
  std::size_t count;
  std::byte* output;
};

enum class FloatFunction { exp, sigmoid, tanh, erf };

struct VectorKernels {
  TileKernel float_dense;
  TileKernel float_depthwise;

  void (*requantize_sums)(const SumsBlock&, const float* multipliers, ByteRounding);
  void (*scale_sums)(const SumsBlock&, const float* multipliers);
  void (*clamp_sums)(const SumsBlock&, float min, float max);
  /// sums[r][c] -= row_sums[r][0] * zero_points[c]
  void (*subtract_zero_points)(std::byte* sums, int rows, int columns, const std::byte* row_sums,
                               const std::int32_t* zero_points);

  void (*quantize)(const float* input, std::size_t count, float scale, ByteRounding, std::byte* output);
  void (*dequantize)(const std::byte* input, bool is_signed, std::size_t count, float scale, std::int32_t zero_point,
                     float* output);
  void (*add)(const BytePair&, AddTerms, ByteRounding);
  void (*mul)(const BytePair&, MulTerms, ByteRounding);
  void (*look_up)(const std::byte* input, std::size_t count, const std::int32_t* table, std::byte* output);
  void (*map_floats)(FloatFunction, const float* input, std::size_t count, float* output);
  /// Widens the bounds to hold every finite value.
  void (*widen_bounds)(const float* input, std::size_t count, float* min, float* max);

  void (*max_pool_bytes)(const PoolBlock&, bool is_signed);
  void (*max_pool_floats)(const PoolBlock&);
  /// round(float(sum + offset) * multipliers[row])
  void (*average_pool_bytes)(const PoolBlock&, bool is_signed, std::int32_t offset, const float* multipliers,
                             ByteRounding);
  void (*average_pool_floats)(const PoolBlock&, const float* multipliers);
};

extern const IntegerTiles kScalarTiles, kAvx2Tiles, kAvxVnniTiles, kAvx512bwTiles, kAvx512VnniTiles;
extern const VectorKernels kScalarVectors, kAvx2Vectors, kAvx512bwVectors;

}  // namespace qfuse::kernels
