// Which layers OpenVINO's CPU plugin runs on integer kernels, as found by experiment.
#include "ir/queries.h"
#include "ir/tidy.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/openvino/target.h"
#include "targets/operands.h"

namespace qfuse::targets::openvino {
namespace {

constexpr std::string_view kWithoutConversion[] = {"QAttention", "QEmbedLayerNormalization", "QGemm",
                                                   "QLinearGlobalAveragePool"};

/// Beside data movement, the ops behind which it moves a DQ by itself.
constexpr std::string_view kPassedOps[] = {"AveragePool", "GlobalAveragePool", "Pad", "Relu"};

bool passes_scales(const ir::Node& node) {
  if (node.is("Concat")) return std::ranges::all_of(node.inputs(), qdq::dequantize_of);
  if (node.is("Mul")) return node.constant_input(1) && node.constant_input(1)->size() == 1;
  return moves_data(node) || is_any_of(node, kPassedOps);
}

Verdict judge_weight(const ir::Node& layer, const ir::Node& weight) {
  if (integer_type(weight) != ElementType::int8)
    return in_float(text("its second operand is {}, and the integer kernels take int8", integer_type(weight)));
  if (has_offset(weight)) return in_float("its second operand has a zero point other than 0");
  if (!scales_outputs(layer, weight)) return in_float("its weight's scales do not lie along the output channels");
  return std::nullopt;
}

Verdict judge_layer(const ir::Node& node) {
  const ir::Node *input = dequantize_above(node.input(0), passes_scales),
                 *weight = dequantize_above(node.input(1), passes_scales);
  if (Verdict missing = missing_operand(node, input, weight)) return missing;
  if (!kSpec.takes_activations(integer_type(*input)))
    return in_float(text("there is no kernel for {} activations", integer_type(*input)));
  if (Verdict verdict = judge_weight(node, *weight)) return verdict;
  const Tensor* values = weight->constant_input(0);
  if (!is_per_tensor(*input) && !(values && node.is("Conv") && is_depthwise(node, values->shape())))
    return in_float("its input has several scales, which only a depthwise Conv takes");
  if (has_offset(*input) && !values)
    return in_float("it multiplies two activations, and the first has a zero point other than 0");
  if (has_offset(*input) && node.is("ConvTranspose")) return in_float("its input has a zero point other than 0");
  return saturation(node, weight == qdq::dequantize_of(node.input(1)) ? values : nullptr, kSpec.pairing);
}

Verdict judge_integer_layer(const ir::Node& node, const ir::OpTraits& kind) {
  if (kind.integer_form == "weight-only") return in_float("only its weight is quantized");
  if (kind.integer_form == "dynamic") return in_float("the ops of dynamic quantization are written out in float");
  const Tensor* scales = node.domain().empty() ? node.constant_input(kind.positions().weight.scale) : nullptr;
  if (scales && scales->size() > 1)
    return refused("with a scale for each channel, this op fails to load or gives wrong results", Cure::convert);
  const Tensor* weight = node.constant_input(kind.positions().weight.values);
  if (!weight || weight->type() != ElementType::int8) return in_float("its second operand is no int8 constant");
  return saturation(node, weight, kSpec.pairing);
}

Verdict judge(const ir::Node& node) {
  if (is_any_of(node, kWithoutConversion, ir::kMicrosoft))
    return refused("OpenVINO does not have this op", is_fused_op(node) ? Cure::convert : Cure::quantize);
  if (const char* reason = obstacle(node))
    return refused(reason, is_quantizer(node) ? Cure::quantize : Cure::export_again);
  if (is_layer(node)) return judge_layer(node);
  const ir::OpTraits* kind = integer_layer(node);
  return kind ? judge_integer_layer(node, *kind) : std::nullopt;
}

}  // namespace

void check(ir::Model& model, Report& report) {
  onnxruntime::resolve_constants(model);
  ir::rewrite(model, {ir::drop_no_op, fold_weight_transpose});
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::targets::openvino
