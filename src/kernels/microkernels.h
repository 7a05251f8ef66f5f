// The contract between the portable kernels and the code compiled for one instruction set.
//
// A micro-kernel does no allocation and no threading. This header holds plain data only: an inline function that is
// compiled with AVX-512 flags could be the copy that the linker keeps for every CPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::kernels {

/// Row stride of a block of 32-bit sums, and so the widest panel of output channels.
inline constexpr int kSumsStride = 64;

/// The bytes of input that a dense product consumes at a time: four uint8 or one float.
inline constexpr int kStepBytes = 4;

/// A micro-kernel may read this far past the last channel of a pixel; the results there are never stored.
inline constexpr int kOverreadBytes = 64;

/// Consecutive steps of input, at `offset` bytes from the start of a row's window.
struct Span {
  std::ptrdiff_t offset;
  int steps;
};

/// Makes a byte of a float: round to even, add the zero point, clamp. Holds for uint8 and int8 alike.
struct ByteRounding {
  std::int32_t zero_point;
  std::int32_t min;
  std::int32_t max;
};

/// Where a tile writes finished results straight from its registers, with the bits that the micro-kernels on a
/// SumsBlock give.
struct TileOutput {
  enum class Kind {
    bytes,    // as requantize_sums, for multipliers between -1 and 1
    scaled,   // as scale_sums, for whole vectors
    clamped,  // as clamp_sums
  };

  Kind kind;
  std::byte* values;
  std::ptrdiff_t stride;  // in bytes
  int columns;
  const float* multipliers;
  ByteRounding rounding;
  const float* row_factors;
  const float* bias;
  float min, max;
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
  const TileOutput* output;  // if set, it takes the place of `sums`
};

/// Sums are int32, wrapping on overflow, or float.
struct TileKernel {
  void (*multiply)(const TileBlock&);
  int lanes;
  int max_vectors;
  bool saturates;  // adds neighbouring products in 16 bits, so weights must obey the pair rule
  bool finishes;   // takes a TileOutput
};

/// Some channels of a few lines of an image, to be interleaved: an element of four bytes has one channel of each line.
struct LineBundle {
  const std::byte* lines[4];
  std::ptrdiff_t pixel_stride;
  int pixels;
  int vectors;
  bool flip_sign;
  std::byte* output;
  std::ptrdiff_t output_stride;
};

/// A depthwise filter on bundles takes several taps in one instruction.
struct BundleKernels {
  int lines;  // 4 of uint8, for weights of int8; or 2 of int16, for weights of int16
  void (*interleave)(const LineBundle&);
  TileKernel tile;
};

/// The transforms of winograd.h, for one patch. Its 36 positions lie `position_stride` bytes apart.
struct WinogradKernels {
  /// From 6 by 6 pixels of uint8 to int16. Writes whole vectors.
  void (*transform_input)(const std::byte* pixels, std::ptrdiff_t line_stride, int channels, std::byte* output,
                          std::ptrdiff_t position_stride);
  /// To the sums of 4 by 4 pixels, plus `initial`, in 16 rows of kSumsStride.
  void (*transform_output)(const std::byte* products, std::ptrdiff_t position_stride, int vectors,
                           const std::int32_t* initial, std::byte* sums);
  TileKernel tile;    // a weight element is two int16, for two consecutive int16 of input
  float step_cycles;  // of that tile, for one vector; with the next, it decides where the transforms pay
  float dense_step_cycles;
};

/// A stretch of one row of input, in blocks that are each rounded to int8 at a scale of their own.
struct RoundedSlice {
  static constexpr int kSteps = 256, kMostBlocks = 16;

  std::int8_t values[kSteps];
  float scales[kMostBlocks];
  std::int32_t negated_sums[kMostBlocks];  // of each block's values
};

/// A panel of unsigned codes, block after block. Each block has its scales, its zero points unless all blocks share
/// them, and its words as [word][column]. Byte j of a column's words, from the low bit of the first on, holds the
/// codes of steps j, j + 4, j + 8 and so on. So a shift and a mask give the four bytes that one instruction takes.
struct CodePanel {
  const std::byte* scales;
  const std::byte* zero_points;  // uint8
  const std::byte* words;
  std::ptrdiff_t stride, zero_point_stride;  // from block to block
  /// The upper 16 bits of each float. Word i has that of column i in its low half, and of column i + width / 2 above.
  bool short_scales;
  int bits;        // 2 to 8
  int block_size;  // a power of two from 16 to 256; from 32 for odd bits
  int blocks;
};

/// For each block in turn, totals[r][c] = fma(the sum of value * (code - zero point), scale * input's scale, totals).
struct RoundedProduct {
  CodePanel codes;
  const RoundedSlice* input;  // [slice][row]
  std::ptrdiff_t slice_stride;
  int rows;
  const float* start;  // of each row's totals
  float* totals;       // rows of kSumsStride
};

struct RoundedKernel {
  void (*multiply)(const RoundedProduct&);
  int width;  // of a panel
};

struct IntegerTiles {
  TileKernel dense;      // a weight element is four int8, for four consecutive uint8 of input
  TileKernel depthwise;  // a weight element is one int32 within 16 bits, for its own channel's uint8
  RoundedKernel rounded;

  // Shortcuts to the same results. An instruction set may leave them null.
  BundleKernels bundles;
  WinogradKernels winograd;
};

/// A block of sums and where its rows go. Per-column arrays are readable up to a multiple of 16 columns.
struct SumsBlock {
  const std::byte* sums;
  int rows;
  int columns;
  std::byte* output;
  std::ptrdiff_t output_stride;  // in bytes
};

/// One pooling window per row, over `channels` adjacent values at each tap.
struct PoolBlock {
  const std::byte* const* rows;
  int row_count;
  const std::ptrdiff_t* taps;
  std::size_t tap_count;
  std::size_t channels;
  std::byte* output;
  const std::byte* readable_end;  // of the memory that the taps lie in
};

/// Folds all rows of a matrix of floats into one. The order of a sum is the same on every instruction set.
struct ColumnBlock {
  static constexpr int kPartialSums = 4;  // each takes every fourth row

  const float* input;
  std::ptrdiff_t stride;  // in floats
  std::ptrdiff_t rows;
  std::size_t columns;
  bool takes_maximum;
  float factor;  // of a sum
  float* output;
};

/// Two places along an axis, and their shares of an interpolated value.
struct Blend {
  std::int64_t first, second;
  float first_share, second_share;
};

/// Up to kPixels neighbouring windows of a depthwise filter on floats, which has no dilation along its lines. Taps in
/// the padding are left out, so the image needs no padded copy.
struct DepthwiseBlock {
  static constexpr int kPixels = 8;

  const float* image;  // at the block's first channel
  /// In floats, to the first tap of the first window on each of the kernel's lines that lies on the image.
  std::ptrdiff_t offset, line_stride;
  int lines;
  std::ptrdiff_t pixel_stride;
  std::uint32_t on_image;  // bit i: whether the pixel i after the first tap does
  int width, stride;       // 3 or 5, and 1 or 2
  const float* weights;    // [line][tap][channel], from the first of those lines on, with room for whole vectors
  std::ptrdiff_t weight_stride;
  const float* bias;
  int pixels, channels;
  float min, max;
  float* output;
  std::ptrdiff_t output_stride;
};

/// One element-wise step on a running float x.
struct Link {
  enum class Kind {
    // With an operand y.
    load,
    add,
    subtract,
    subtract_from,
    multiply,
    divide,
    // With the terms a and b.
    clamp,
    hard_sigmoid,  // a * x + b, between 0 and 1
    hard_swish,    // x times that
    leaky_relu,
    sigmoid,
    silu,
    gelu,
    gelu_tanh,
    // These end a chain: x * a is rounded, and the zero point b added.
    to_uint8,
    to_int8,
  };
  /// Bytes stand for (byte - b) * a. A `column` has one float for each row.
  enum class Form { floats, uint8, int8, column };

  Kind kind;
  float a, b;
  Form form;
  const std::byte* operand;
  std::ptrdiff_t row_stride;  // in elements
};

/// Takes some rows and columns of a matrix through a chain of links, in registers.
struct ChainBlock {
  const Link* links;
  int link_count;
  std::ptrdiff_t first_row, first_column;  // within the operands, the output and the arrays below
  std::ptrdiff_t rows, columns;
  std::byte* output;
  std::ptrdiff_t output_stride;  // in elements

  /// Unless the first link loads, x starts as this block of sums. With multipliers they are int32, and scaled as by
  /// scale_sums, but with a fused multiply-add.
  const std::byte* sums;
  const float *multipliers, *bias, *row_factors;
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

enum class FloatFunction { exp, sigmoid, tanh, erf, gelu, gelu_tanh, silu };

struct RowMoments {
  float mean;
  float inverse_deviation;
};

/// (x - mean) / sqrt(variance + epsilon) * gain + shift. Unless `centres` is set the mean counts as 0, as in RMSNorm.
struct NormTerms {
  const float* gains;
  const float* shifts;  // may be null
  float epsilon;
  bool centres;
};

/// The micro-kernels that take one row of floats, which is not empty. The output may be the input.
struct RowKernels {
  /// Softmax of `input * scale + mask`; the mask may be null. Returns false if the results are NaN.
  bool (*softmax)(const float* input, std::size_t count, float scale, const float* mask, float* output);
  RowMoments (*normalize)(const float* input, std::size_t count, const NormTerms&, float* output);
  /// Both are NaN if any value is.
  void (*extremes)(const float* input, std::size_t count, float* min, float* max);
  /// Quantizes input / divisor.
  void (*quantize_quotients)(const float* input, std::size_t count, float divisor, float scale, ByteRounding,
                             std::byte* output);
  /// Copies rows whose target would only crowd the caches, and so is not read into them first.
  void (*stream)(const float* from, std::ptrdiff_t from_stride, float* to, std::ptrdiff_t to_stride, std::size_t count,
                 std::ptrdiff_t rows);
  /// Must follow such copies, before another thread reads their targets.
  void (*end_streams)();
};

/// Weights of 2, 4 or 8 bits that share a scale and zero point per column, as [word][column]. Word w of a column holds
/// the unsigned codes from step `w * 32 / bits` on, and the one of step s at bit `s % 4 * 8 + s / 4 * bits`.
struct CodeBlock {
  const std::uint32_t* words;
  int bits;
  int steps;
  int columns;  // a multiple of 16
  const float* scales;
  const float* zero_points;
};

/// A block of inputs below this counts as zeros, since the reciprocal of its step could overflow.
inline constexpr float kSmallestBlockPeak = 1e-36F;

struct CodeKernels {
  /// Writes (code - zero point) * scale as [step][column].
  void (*dequantize)(const CodeBlock&, float* weights);
  /// Adds one row's products with those weights to `sums`, exactly as the float tile would. The block is as wide as it.
  void (*multiply_row)(const CodeBlock&, const float* input, float* sums);
  /// Rounds each block's finite values to -127..127. Any other value makes its scale NaN.
  void (*round_blocks)(const float* input, int block_size, int blocks, RoundedSlice& output);
};

/// Element [row][column] is at `row * row_stride + column * column_stride`.
struct MatrixView {
  const float* values;
  std::ptrdiff_t row_stride;
  std::ptrdiff_t column_stride = 1;
};

/// A head's keys and values as int16, in chunks of kKeys with a scale each. Two neighbours make one step of a tile.
struct ShortHead {
  static constexpr int kKeys = 48, kWeightBits = 13, kMostValue = 5461;  // no chunk's sum overflows

  void (*multiply)(const TileBlock&);
  const std::byte* keys;    // [key][depth]
  const std::byte* values;  // [chunk][width][key]
  const float *key_scales, *value_scales;
};

/// A panel of queries that attends to a run of keys. Each query has a lane, so a softmax needs no sum across lanes, and
/// the keys and values are read where they lie.
struct QueryPanel {
  const float* queries;  // [depth][vectors * lanes], with the scale in them
  int vectors;
  std::ptrdiff_t depth, width;
  MatrixView keys, values;  // a row for each key
  std::int32_t first_key, end_key;
  /// A row for each key, with a column for each lane or a column stride of 0. Its values may be null.
  MatrixView mask;
  const std::int32_t *first_keys, *end_keys;  // of each lane
  std::int32_t common_first, common_end;      // the keys that all lanes see
  float softcap;                              // unless 0, scores are bent to stay within it
  bool nan_as_zero;
  float* results;  // [width][vectors * lanes]
  /// If set, both products are on int16, and so are the queries, in pairs along their depth.
  const ShortHead* shorts;
  const float* query_scales;
};

/// One query's share of a few keys, whose rows and values have adjacent columns.
struct QueryRow {
  static constexpr int kMostKeys = 64;

  const float* query;
  std::ptrdiff_t depth, width;
  MatrixView keys, values;
  int count;
  const float* mask;  // may be null
  float scale, softcap;
  /// Gets the values' sum by the weights exp(score - peak), then the peak, then the sum of the weights. The peak is at
  /// least the lowest float.
  float* results;
  /// So many of the keys and values that are needed next are fetched meanwhile.
  const float *next_keys, *next_values;
  int next_count;
};

struct AttentionKernels {
  void (*attend_panel)(const QueryPanel&);
  void (*attend_row)(const QueryRow&);
  /// Word i gets round(first[i] * factor) in its low half, and the same of second[i] above. Null where ShortHead is
  /// not.
  void (*round_pairs)(const float* first, const float* second, std::size_t count, float factor, std::byte* words);
};

struct ImageKernels {
  void (*fold_columns)(const ColumnBlock&);
  /// Makes `count` stretches of `length` floats, each from two such stretches of the input.
  void (*blend)(const float* input, std::size_t length, const Blend* blends, std::size_t count, float* output);
  /// A shortcut to the results of `float_depthwise`. It may be null.
  void (*depthwise)(const DepthwiseBlock&);
};

struct VectorKernels {
  TileKernel float_dense;
  TileKernel float_depthwise;

  void (*requantize_sums)(const SumsBlock&, const float* multipliers, ByteRounding);
  /// float(sum) * (row_factors[r] * multipliers[c]) + bias[c]; without row factors, they are 1
  void (*scale_sums)(const SumsBlock&, const float* row_factors, const float* multipliers, const float* bias);
  void (*clamp_sums)(const SumsBlock&, float min, float max);
  /// sums[r][c] -= row_sums[r][0] * zero_points[c]
  void (*subtract_zero_points)(std::byte* sums, int rows, int columns, const std::byte* row_sums,
                               const std::int32_t* zero_points);

  void (*quantize)(const float* input, std::size_t count, float scale, ByteRounding, std::byte* output);
  void (*dequantize)(const std::byte* input, bool is_signed, std::size_t count, float scale, std::int32_t zero_point,
                     float* output);
  void (*add)(const BytePair&, AddTerms, ByteRounding);
  void (*mul)(const BytePair&, MulTerms, ByteRounding);
  void (*look_up)(const std::byte* input, std::size_t count, const std::byte* table, std::byte* output);
  void (*map_floats)(FloatFunction, const float* input, std::size_t count, float* output);
  /// Widens the bounds to hold every finite value.
  void (*widen_bounds)(const float* input, std::size_t count, float* min, float* max);

  void (*max_pool_bytes)(const PoolBlock&, bool is_signed);
  void (*max_pool_floats)(const PoolBlock&);
  /// round(float(sum + offset) * multipliers[row])
  void (*average_pool_bytes)(const PoolBlock&, bool is_signed, std::int32_t offset, const float* multipliers,
                             ByteRounding);
  void (*average_pool_floats)(const PoolBlock&, const float* multipliers);

  RowKernels rows;
  CodeKernels codes;
  ImageKernels images;
  AttentionKernels attention;
  void (*run_chain)(const ChainBlock&);
  /// Its pixels, steps and sums are floats, and `channels` counts bytes. It may be null.
  WinogradKernels float_winograd;
};

extern const IntegerTiles kScalarTiles, kAvx2Tiles, kAvxVnniTiles, kAvx512bwTiles, kAvx512VnniTiles;
extern const VectorKernels kScalarVectors, kAvx2Vectors, kAvx512bwVectors;

}  // namespace qfuse::kernels
