#pragma once

#include "qfuse/compare.h"

namespace qfuse {

enum class Format {
  qdq,         // float ops between QuantizeLinear and DequantizeLinear, with integer weights
  qoperator,   // those groups fused into QLinearConv and its kin
  fake_quant,  // as qdq, but weights are floats behind a QuantizeLinear, and biases are floats
};

/// How an activation's range is chosen from the values that calibration saw.
enum class Method { automatic, minmax, mse, entropy, percentile };

struct QuantizeOptions {
  Format format = Format::qdq;
  Method method = Method::automatic;
  /// For Method::percentile: the share of values that each end of the range must hold.
  double percentile = 99.999;
  /// uint8 or int8.
  ElementType activations = ElementType::uint8;
  /// Centres activation ranges on zero.
  bool symmetric = false;
  /// Keeps activations within 0..127, as PyTorch does for x86. Only for asymmetric uint8.
  bool reduce_range = false;
  /// int8 (symmetric, and unable to saturate) or uint8 (asymmetric).
  ElementType weights = ElementType::int8;
  /// The newest opset that the result may use; at least 10. Below 13, a weight has one scale for all channels.
  std::optional<int> max_opset;
  /// Makes the graph's float32 inputs and outputs 8-bit. The report has their parameters.
  bool integer_io = false;
  RunOptions run;
  Progress progress;
};

struct FloatNode {
  std::string name;
  std::string op;
  std::string reason;
};

/// An 8-bit graph input or output: real = (integer - zero_point) * scale.
struct IntegerPort {
  std::string name;
  bool is_input = false;
  ElementType type = ElementType::uint8;
  float scale = 1;
  int zero_point = 0;
};

struct QuantizeReport {
  std::size_t samples = 0;
  std::uint64_t float_bytes = 0;
  std::uint64_t quantized_bytes = 0;
  int opset = 0;
  /// Against the float model, on the first `measured_samples` of the calibration data.
  std::vector<OutputError> outputs;
  std::size_t measured_samples = 0;
  /// The products (Conv, ConvTranspose, Gemm, MatMul) that got 8-bit weights.
  std::size_t quantized_products = 0;
  /// The share, from 0 to 1, of their multiply-adds and all others' that ran on integers in qfuse's executor.
  double integer_share = 0;
  std::vector<FloatNode> float_nodes;
  std::vector<IntegerPort> integer_ports;
  std::vector<std::string> warnings;
};

struct QuantizeResult {
  Model model;
  QuantizeReport report;
};

/// Calibrates on `data`, which it reads once, in memory that does not grow with the number of samples.
QuantizeResult quantize(const Model& model, DataSource& data, const QuantizeOptions& options = {});

/// Rewrites a model that any tool has quantized, or trained with fake quantization, in another format. It needs no
/// data, leaves ops that it does not know as they are, and changes no op's result by more than one step.
Model convert(const Model& model, Format format);

}  // namespace qfuse
