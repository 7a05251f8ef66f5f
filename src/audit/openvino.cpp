// Which products OpenVINO's CPU plugin runs on integer kernels, as found by experiment.
#include "audit/operands.h"
#include "audit/ort_passes.h"
#include "audit/saturation.h"
#include "graph/tidy.h"
#include "qdq/describe.h"

namespace qfuse::checks {
namespace {

using qdq::TargetSpec;

constexpr std::string_view kWithoutConversion[] = {"QAttention", "QEmbedLayerNormalization", "QGemm",
                                                   "QLinearGlobalAveragePool"};

/// Beside data movement, the ops behind which it moves a DQ by itself.
constexpr std::string_view kPassedOps[] = {"AveragePool", "GlobalAveragePool", "Pad", "Relu"};

bool passes_scales(const ir::Node& node) {
  if (node.is("Concat")) return std::ranges::all_of(node.inputs(), qdq::dequantize_of);
  if (node.is("Mul")) return node.constant_input(1) && node.constant_input(1)->size() == 1;
  return moves_data(node) || qdq::is_among(node, kPassedOps);
}

const ir::Node* dequantize_above(const ir::Value* value) {
  while (value->producer() && passes_scales(*value->producer())) value = value->producer()->input(0);
  return qdq::dequantize_of(value);
}

Verdict judge_weight(const ir::Node& product, const ir::Node& weight) {
  if (integer_type(weight) != ElementType::int8)
    return in_float(text("its second operand is {}, and the integer kernels take int8", integer_type(weight)));
  if (has_offset(weight)) return in_float("its second operand has a zero point other than 0");
  if (!scales_outputs(product, weight)) return in_float("its weight's scales do not lie along the output channels");
  return std::nullopt;
}

Verdict judge_product(const ir::Node& node, const TargetSpec& spec) {
  const ir::Node *input = dequantize_above(node.input(0)), *weight = dequantize_above(node.input(1));
  if (Verdict missing = missing_operand(node, input, weight)) return missing;
  if (!spec.takes_activations(integer_type(*input)))
    return in_float(text("there is no kernel for {} activations", integer_type(*input)));
  if (Verdict verdict = judge_weight(node, *weight)) return verdict;
  const Tensor* values = weight->constant_input(0);
  if (!is_per_tensor(*input) && !(values && node.is("Conv") && is_depthwise(node, values->shape())))
    return in_float("its input has several scales, which only a depthwise Conv takes");
  if (has_offset(*input) && !values)
    return in_float("it multiplies two activations, and the first has a zero point other than 0");
  if (has_offset(*input) && node.is("ConvTranspose") && spec.centres_transposed_input)
    return in_float("its input has a zero point other than 0");
  return saturation(node, weight == qdq::dequantize_of(node.input(1)) ? values : nullptr, spec.pairing);
}

Verdict judge_integer_product(const ir::Node& node, const qdq::IntegerProduct& kind, const TargetSpec& spec) {
  if (kind.form == "weight-only") return in_float("only its weight is quantized");
  if (kind.form == "dynamic") return in_float("the ops of dynamic quantization are written out in float");
  const Tensor* scales = node.domain().empty() ? node.constant_input(kind.weight + 1) : nullptr;
  if (scales && scales->size() > 1)
    return refused("with a scale for each channel, this op fails to load or gives wrong results", Cure::convert);
  const Tensor* weight = node.constant_input(kind.weight);
  if (!weight || weight->type() != ElementType::int8) return in_float("its second operand is no int8 constant");
  return saturation(node, weight, spec.pairing);
}

Verdict judge(const ir::Node& node, const TargetSpec& spec) {
  if (!spec.has_op(node) || (node.domain() == ir::kMicrosoft && std::ranges::count(kWithoutConversion, node.op()) > 0))
    return refused("OpenVINO does not have this op", is_fused_op(node) ? Cure::convert : Cure::quantize);
  if (is_product(node)) return judge_product(node, spec);
  const qdq::IntegerProduct* kind = qdq::find_integer_product(node);
  return kind ? judge_integer_product(node, *kind, spec) : std::nullopt;
}

}  // namespace

void check_openvino(ir::Model& model, Report& report) {
  resolve_constants(model);
  ir::rewrite(model, {ir::drop_no_op, fold_weight_transpose});
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::checks
