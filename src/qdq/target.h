// What each runtime wants of a quantized model, one row per runtime. Placement, the guard, export and the checks of
// `inspect` all read it.
#pragma once

#include <algorithm>
#include <span>

#include "core/quant_params.h"
#include "graph/ir.h"
#include "qfuse/target.h"

namespace qfuse::qdq {

/// Where the Q and DQ pairs go.
enum class Layout {
  fused_groups,    // before and after each Conv, and around the ops between two products
  product_inputs,  // a product's result is rounded only if an op on integers reads it
  every_op,
};

/// Which weights a kernel without VNNI adds in a saturating int16; see core/pair_rule.h.
enum class Pairing {
  none,
  filter,    // neighbours in a filter that is flattened tap by tap, and within a tap channel by channel
  channels,  // neighbouring input channels; where their number is odd, it depends on the kernel
};

/// The only output parameters that a runtime takes for an op.
struct FixedParams {
  std::string_view op;
  ElementType type;
  float scale;
  std::int32_t zero_point;
};

using OpNames = std::span<const std::string_view>;

inline bool is_among(const ir::Node& node, OpNames ops) {
  return node.domain().empty() && std::ranges::count(ops, node.op()) > 0;
}

struct TargetSpec {
  Target target;
  std::string_view name;
  std::string_view title;
  Layout layout;

  /// What its kernels take. The first of each is the default.
  std::span<const ElementType> activation_types;
  std::span<const ElementType> weight_types;
  /// It loads 16-bit activations, but then computes in float.
  bool emulates_16_bits = false;
  /// Every zero point must be 0.
  bool symmetric = false;
  bool integer_bias = true;
  Pairing pairing = Pairing::none;

  /// It runs the integer ops of the qoperator format, and those of dynamic quantization.
  bool integer_ops = false;
  bool static_shapes = false;
  /// Of a residual Add after a Conv, only the other operand is quantized.
  bool rounds_skip_input = false;
  /// A ConvTranspose runs on integers, though with `centres_transposed_input` only if its input has no offset.
  bool integer_conv_transpose = true;
  bool centres_transposed_input = false;
  bool per_channel_matmul = true;
  /// A Gather may read an int8 table, so that only its result is dequantized.
  bool gathers_integers = true;
  /// The narrowest range of an activation.
  float least_span = 0;

  /// For Layout::product_inputs: the ops beside the products that run on integers.
  OpNames joining_ops;
  /// The ops beside the op table's data movement whose input and output must have equal parameters.
  OpNames equal_params_ops;
  std::span<const FixedParams> fixed_params;
  /// Whether it has the op at all, in any precision.
  bool (*has_op)(const ir::Node&);

  bool takes_activations(ElementType type) const { return std::ranges::count(activation_types, type) > 0; }
  bool takes_weights(ElementType type) const { return std::ranges::count(weight_types, type) > 0; }
  std::optional<QuantParams> fixed_params_for(const ir::Node& node, ElementType type) const;
};

const TargetSpec& spec_of(Target target);

}  // namespace qfuse::qdq
