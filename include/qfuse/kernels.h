// The 8-bit kernels alone, on an engine's own buffers. The CMake target qfuse::kernels needs neither onnx nor protobuf.
//
// Activations are uint8 and weights int8. Images are channels-last. Results are the same on every instruction set and
// number of threads. Sizes are checked, and a wrong one throws InputError. An output must not overlap an input.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "qfuse/error.h"

namespace qfuse::compute {

/// Calls `task` once for each index under `tasks`, on any threads, and returns when all have ended.
using ThreadPool = std::function<void(int tasks, const std::function<void(int)>& task)>;

struct ContextOptions {
  /// 0 means one per core.
  int threads = 1;
  /// As RunOptions::isa.
  std::string isa = "auto";
  /// Takes the place of qfuse's own threads. It gets at most `threads` tasks at a time, and none of a job too small to
  /// share.
  ThreadPool pool;
};

/// Where kernels run, with their scratch memory. It serves one call at a time.
class Context {
 public:
  explicit Context(const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

 private:
  friend struct Access;
  struct State;
  std::unique_ptr<State> state_;
};

/// real = (integer - zero_point) * scale.
struct Quantization {
  float scale = 1;
  std::uint8_t zero_point = 0;
};

struct Input {
  std::span<const std::uint8_t> values;
  Quantization quantization;
};

struct Output {
  std::span<std::uint8_t> values;
  Quantization quantization;
};

struct ImageShape {
  std::int64_t batch = 1;
  std::int64_t height = 1;
  std::int64_t width = 1;
  std::int64_t channels = 1;
};

/// As the attributes of ONNX's Conv: the height comes first, and the pads are top, left, bottom and right.
struct Window {
  std::array<std::int64_t, 2> kernel{1, 1};
  std::array<std::int64_t, 2> strides{1, 1};
  std::array<std::int64_t, 2> dilations{1, 1};
  std::array<std::int64_t, 4> pads{};
};

ImageShape output_shape(const ImageShape& input, const Window& window, std::int64_t channels);

/// Symmetric weights, packed for the context's instruction set. They never change, so copies are cheap and threads
/// may share them.
class Weights {
 public:
  /// `values` is [outputs][inputs per group][kernel height][kernel width], as in ONNX; for a matrix, that is
  /// [outputs][inputs]. There is one scale, or one for each output. All is copied.
  Weights(const Context& context, std::span<const std::int8_t> values, std::int64_t outputs,
          std::span<const float> scales, const Window& window = {}, std::int64_t groups = 1);

 private:
  friend struct Access;
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

/// Empty, or one for each output, in steps of the input's scale times the weights'.
using Bias = std::span<const std::int32_t>;

/// [rows][inputs] to [rows][outputs].
void gemm(Context& context, const Input& input, const Weights& weights, Bias bias, const Output& output);
void gemm(Context& context, const Input& input, const Weights& weights, Bias bias, std::span<float> output);

void convolve(Context& context, const Input& input, const ImageShape& shape, const Weights& weights, Bias bias,
              const Output& output);

/// The output has the input's quantization.
void max_pool(Context& context, std::span<const std::uint8_t> input, const ImageShape& shape, const Window& window,
              std::span<std::uint8_t> output);

/// Padding does not count.
void average_pool(Context& context, const Input& input, const ImageShape& shape, const Window& window,
                  const Output& output);

/// Of equal sizes.
void add(Context& context, const Input& a, const Input& b, const Output& output);
void multiply(Context& context, const Input& a, const Input& b, const Output& output);

/// output[i] = table[input[i]], which serves for any function of one value.
void look_up(Context& context, std::span<const std::uint8_t> input, const std::array<std::uint8_t, 256>& table,
             std::span<std::uint8_t> output);

void quantize(Context& context, std::span<const float> input, const Output& output);
void dequantize(Context& context, const Input& input, std::span<float> output);

}  // namespace qfuse::compute
