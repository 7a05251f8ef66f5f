// What the main job did, and what that cost.
#pragma once

#include "qfuse/compare.h"
#include "qfuse/rules.h"

namespace qfuse {

struct FloatNode {
  std::string name;
  std::string op;
  std::string reason;
};

/// A node that was given more precision than the others, for the sake of accuracy.
struct RelaxedNode {
  std::string name;
  std::string op;
  Treatment treatment = Treatment::relaxed;
  /// The type of its weights, where they were widened.
  std::optional<ElementType> weights;
  /// Its estimated share of what relaxing gained.
  double gain_db = 0;
  /// The type of its activations, where they were widened.
  std::optional<ElementType> activations;
};

/// One of the things that the guard judges: an output, a part of one, or another view of one.
struct JudgedPart {
  std::string output;
  /// Empty for the whole output as it is.
  std::string view;
  /// For the logits of a language model, 20 dB stands for a divergence of 0.04, and each 10 dB more for a tenth of it.
  double sqnr_db = 0;
  /// What the guard holds it to.
  double bar_db = 0;
  /// The mean Kullback-Leibler divergence of a language model's predictions, in nats.
  std::optional<double> divergence;
  /// Empty for the samples as a whole. A part is listed once more where it comes nearer to its bar on the weakest of
  /// them, or on inputs that were made from them, as in "on inputs 10 dB louder".
  std::string condition;
};

/// An integer graph input or output: real = (integer - zero_point) * scale.
struct IntegerPort {
  std::string name;
  bool is_input = false;
  ElementType type = ElementType::uint8;
  float scale = 1;
  int zero_point = 0;
};

/// How many weights of layers and tables have codes of some width.
struct BitCount {
  int bits = 0;
  std::uint64_t weights = 0;
};

struct QuantizeReport {
  std::size_t samples = 0;
  std::uint64_t float_bytes = 0;
  std::uint64_t quantized_bytes = 0;
  int opset = 0;

  /// Only from a job for a size or with packed matrices: the widths, rising, and the model's size once a runtime has
  /// unpacked them.
  std::vector<BitCount> bits;
  std::optional<std::uint64_t> unpacked_bytes;
  /// The layers that came from QuantizeOptions::work_folder.
  std::size_t resumed_layers = 0;

  /// Against the float model, on `measured_samples` of the data and on variants of them. Each SQNR is the worst that
  /// was measured, less an allowance for what so few samples miss. Both lists are empty without data.
  std::vector<OutputError> outputs;
  std::vector<JudgedPart> parts;
  std::size_t measured_samples = 0;
  /// Those of them that no weight was fitted to.
  std::size_t held_out_samples = 0;
  /// What the score lost, if QuantizeOptions::max_drop was set.
  std::optional<double> drop;
  /// False if a part is under QuantizeOptions::min_sqnr or, without that, under 10 dB; or if the score lost too much.
  bool acceptable = true;

  /// The products (Conv, ConvTranspose, Gemm, MatMul, Einsum, recurrent ops) and the embedding tables whose weights
  /// were quantized.
  std::size_t quantized_products = 0;
  std::size_t quantized_tables = 0;
  /// The share, from 0 to 1, of all multiply-adds that ran on integers in qfuse's executor. Empty without data,
  /// and with 16-bit activations, which that executor only emulates.
  std::optional<double> integer_share;
  /// The float model's time over the quantized one's, as predicted for the target on one thread of a CPU with
  /// RunOptions::isa. Empty in the same cases, for weights alone or of 4 bits, and for another target than ONNX
  /// Runtime.
  std::optional<double> speedup;

  std::vector<RelaxedNode> relaxed_nodes;
  std::vector<FloatNode> float_nodes;
  std::vector<IntegerPort> integer_ports;
  std::vector<std::string> warnings;
};

}  // namespace qfuse
