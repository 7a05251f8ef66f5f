// What a runtime wants of a quantized model. Each folder beside this file describes one, as `kSpec` in its namespace.
#pragma once

#include "ir/rewrite.h"
#include "qdq/placement.h"
#include "qfuse/inspect.h"
#include "qfuse/quantize.h"
#include "targets/timing.h"

namespace qfuse::targets {

class Report;

/// Which weights a kernel without VNNI adds in a saturating int16; see core/pair_rule.h.
enum class Pairing {
  none,
  filter,    // neighbours in a filter that is flattened tap by tap, and within a tap channel by channel
  channels,  // neighbouring input channels; where their number is odd, it depends on the kernel
};

/// Whose results are rounded even if no op on integers reads them.
enum class Rounded {
  nothing,
  convolutions,
  every_op,  // an accelerator has no floats; its nodes may mix 8-bit and 16-bit activations
};

/// What more precision costs in time, roughly, where `timing` does not decide. The defaults were measured in ONNX
/// Runtime.
struct Costs {
  /// By Treatment: what it adds to a layer, as a share of that layer's time on integers.
  std::array<double, 5> added_time{0, 0.01, 0.15, 1.5, 3};
  /// An op without a weight, against the mean layer.
  double plain_op = 0.2;
  /// The share of `added_time` for a layer that it runs in float anyway.
  double float_layer = 0.1;
};

/// The scales for blocks of inputs that a runtime takes.
struct Blocks {
  std::int64_t usual_size = 32, least_size = 16, greatest_size = 256;
  /// The size must divide the number of inputs.
  bool whole = false;
  /// Narrow weights must have blocks, and so float activations, and nothing else may have blocks.
  bool define_narrow = false;
};

struct TargetSpec {
  Target target;
  std::string_view name;
  std::string_view title;

  /// What its kernels take. The first of each is the default.
  std::span<const ElementType> activation_types;
  std::span<const ElementType> weight_types;
  /// It loads 16-bit activations, but then computes in float.
  bool emulates_16_bits = false;
  /// It keeps activations in float, and every matrix packed in blocks.
  bool weights_only = false;
  /// The nodes that it refuses run on the CPU, so the file still loads.
  bool has_cpu_beside = false;
  std::optional<int> newest_opset;
  Blocks blocks;
  /// Every zero point must be 0.
  bool symmetric = false;
  Pairing pairing = Pairing::none;
  Rounded rounded = Rounded::nothing;
  /// It runs the integer ops of the qoperator format, and those of dynamic quantization.
  bool integer_ops = false;
  bool static_shapes = false;
  bool integer_conv_transpose = true;
  /// A Gather may read an int8 table, so that only its result is dequantized.
  bool gathers_integers = true;
  /// It folds a Cast and a Mul of constants as it loads a model, but no DQ.
  bool folds_weights = false;
  /// A float16 model keeps that type, in its scales too. Elsewhere only float32 is fused.
  bool computes_in_half = false;
  /// The narrowest range of an activation.
  float least_span = 0;
  qdq::Layout layout;
  Costs costs;

  // Its steps, in the order of a job. Only `audit` is required.

  /// A composite op of the float model that it does not take is written out.
  bool (*takes)(const ir::Node&) = nullptr;
  /// Rewrites the float model's other nodes that it does not take, or computes wrongly.
  void (*restate)(ir::Model&) = nullptr;
  /// Rewrites the float model so that it loses less.
  void (*prepare)(ir::Model&) = nullptr;
  /// For a target that no `layout` describes.
  qdq::Placement (*place)(const ir::Graph&, const qdq::PlacementOptions&, const qdq::Choices&) = nullptr;
  /// Predicts its times on a CPU with that instruction set. Choices must suit all of `timed_isas`.
  Timing (*timing)(const TimedGraph&, std::string_view isa) = nullptr;
  std::span<const std::string_view> timed_isas;
  /// Rewrites the QDQ model of a job in the ways that `timing` counts on.
  void (*use_quick_forms)(ir::Model&) = nullptr;
  /// Rules that give a quantized model the forms that it takes.
  std::span<const ir::Rule> forms;
  /// Rules that keep it from falling back to float. They come last.
  std::span<const ir::Rule> speed_workarounds;
  /// Reports what it does with a stored model, which it edits as the runtime would.
  void (*audit)(ir::Model&, Report&);

  bool rounds_every_op() const { return rounded == Rounded::every_op; }
  bool takes_activations(ElementType type) const { return std::ranges::count(activation_types, type) > 0; }
  bool takes_weights(ElementType type) const { return std::ranges::count(weight_types, type) > 0; }
};

const TargetSpec& spec_of(Target target);

/// Turns a QDQ model into `format`, with only what `opset` allows, as the target wants it. Float constants get
/// `half_type` where that holds them. No rule may follow.
void export_model(ir::Model& model, const TargetSpec& target, Format format, std::int64_t opset,
                  std::optional<ElementType> half_type);

/// Predicts what a runtime does with a graph as it is stored: its check applies only the rewrites that it applies
/// itself. Works on a copy, which shares the weights. Throws InputError for a malformed node.
Audit audit(const ir::Model& model, Target target);

}  // namespace qfuse::targets
