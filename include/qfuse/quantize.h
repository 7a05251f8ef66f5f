#pragma once

#include <map>

#include "qfuse/outcome.h"
#include "qfuse/target.h"

namespace qfuse {

enum class Mode {
  automatic,   // calibrated with data, and dynamic without; weights for a size, and for most uses of int4
  calibrated,  // static: activations have fixed parameters
  dynamic,     // the inputs of MatMul, Gemm and LSTM are quantized at run time
  weights,     // activations stay float
};

enum class Format {
  qdq,         // float ops between QuantizeLinear and DequantizeLinear, with integer weights
  qoperator,   // those groups fused into QLinearConv and its kin
  fake_quant,  // as qdq, but weights are floats behind a QuantizeLinear, and biases are floats
};

/// How an activation's range is chosen from the values that calibration saw.
enum class Method { automatic, minmax, mse, entropy, percentile };

enum class Effort {
  fast,    // one pass, and weights rounded to nearest
  normal,  // also equalizes channels, and fits weights and biases to the data
  best,    // also fits on more data, and searches longer
};

struct QuantizeOptions {
  Target target = Target::onnxruntime;
  Mode mode = Mode::automatic;
  Format format = Format::qdq;
  Effort effort = Effort::normal;
  Method method = Method::automatic;
  /// For Method::percentile: the share of values that each end of the range must hold.
  double percentile = 99.999;
  /// uint8, int8, uint16, int16 or float8e4m3fn, as far as the target takes them.
  /// Default: uint8, and int8 for TensorRT.
  std::optional<ElementType> activations;
  /// Centres activation ranges on zero, as TensorRT's always are.
  bool symmetric = false;
  /// Keeps activations within 0..127, as PyTorch does for x86. Only for asymmetric uint8.
  bool reduce_range = false;
  /// int8 (symmetric, and unable to saturate), uint8 (asymmetric) or int4, which raises the opset to 21.
  ElementType weights = ElementType::int8;
  /// One scale for a whole weight, and not one for each output channel.
  bool per_tensor_weights = false;
  /// Keeps int8 weights within -63..63.
  bool seven_bit_weights = false;
  /// Without it int8 weights gain a fifth of a bit, and give wrong results on x86 CPUs that lack VNNI.
  bool pair_rule = true;
  /// For Mode::weights: a matrix has a scale for each block of this many inputs. Without it, int4 takes 32.
  std::optional<int> block_size;
  /// In millions of bytes: the most accurate model whose files take no more. Only its weights are quantized, each with
  /// 2 to 8 bits. For a generator's folder, it holds for the graphs that a runtime loads together.
  std::optional<double> max_size;
  /// Without it such a job uses only 2, 4 and 8 bits, which stay at their size when the model is loaded.
  bool odd_bits = true;
  /// If not empty, a job that packs matrices keeps its finished work there, and goes on from it when it is run again.
  /// It removes those files when it is done.
  std::string work_folder;
  /// The newest opset that the result may use; at least 10. Below 13, a weight has one scale for all channels.
  std::optional<int> max_opset;
  /// Makes the graph's float32 inputs and outputs integers. The report has their parameters.
  bool integer_io = false;
  /// Fixes the shapes of these inputs in the result. An empty name stands for a model's only input. For a target that
  /// needs static shapes, the other inputs get those of the data.
  std::map<std::string, Shape> input_shapes;

  /// If there are any, all other nodes stay float.
  std::vector<NodeSelector> include;
  /// Of two that set the same thing, the later wins.
  std::vector<NodeRule> nodes;
  std::vector<TensorRule> tensors;

  /// What every output must keep, in dB. Without it the guard aims at 20, and only 10 is required.
  std::optional<double> min_sqnr;
  /// The share of the products, from 0 to 1, that the guard must leave on integer kernels, bar or no bar.
  double min_integer = 0;
  /// By what share 4-bit weights may grow, as sensitive layers get 8 bits. Default: 0.07 in Mode::weights, else 0.25.
  std::optional<double> max_growth;
  /// How much of the score may be lost. The score is `metric`, or else top-1 accuracy in percent on `labels`.
  std::optional<double> max_drop;
  /// The class of each row of the first output, over all samples.
  std::vector<std::int64_t> labels;
  /// Higher is better. It is called for the float model, and for each model that the guard tries.
  std::function<double(const Model&)> metric;

  /// In seconds. The job takes fewer samples, steps and trials, so as to end in about that time, and the report says so
  /// if it did. Only with this may the result depend on the clock.
  std::optional<double> time_limit;

  RunOptions run;
  Progress progress;
  /// Called after `progress`, with the estimated share of the whole job that is done. It never falls.
  std::function<void(double)> share_done;
};

/// Adds the rules in a JSON file to `options`. docs/control.md has the format.
void read_config(const std::filesystem::path& path, QuantizeOptions& options);

/// All that a job decided, which gives the same model again without data. It never changes, so copies are cheap.
class Plan {
 public:
  static Plan load(const std::filesystem::path& path);

  /// As JSON, which may be edited. Replaces the file whole or not at all.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct PlanAccess;
  struct Contents;

  explicit Plan(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

struct QuantizeResult {
  Model model;
  QuantizeReport report;
  Plan plan;
};

/// Calibrates on `data`, which it reads once, in memory that does not grow with the number of samples.
/// A model that misses the quality bar is returned all the same: see QuantizeReport::acceptable.
QuantizeResult quantize(const Model& model, DataSource& data, const QuantizeOptions& options = {});

/// Without data: dynamic or weights only, rounded to nearest, and not measured.
QuantizeResult quantize(const Model& model, const QuantizeOptions& options = {});

/// Throws InputError if the plan was made for another model.
QuantizeResult apply_plan(const Model& model, const Plan& plan, Format format = Format::qdq);

/// Rewrites a model that any tool has quantized, or trained with fake quantization, in another format. It needs no
/// data, leaves ops that it does not know as they are, and changes no op's result by more than one step.
/// With a target, it also changes the signedness of activations and the form of biases to what that runtime wants, and
/// throws UnsupportedError if the runtime would refuse the result all the same.
Model convert(const Model& model, Format format, std::optional<Target> target = {});

}  // namespace qfuse
