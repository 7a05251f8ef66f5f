#include "qdq/describe.h"

#include <set>

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "qdq/folded_weights.h"
#include "qdq/fusion.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

std::string type_name(const ir::Value* value) {
  return value && value->type.element != ElementType::undefined ? std::string(name_of(value->type.element)) : "unknown";
}

/// Whether the quantizer gets each row divided by something computed from that row's peak.
bool is_per_token(const ir::Node* quantize) {
  const ir::Node* divide = quantize ? quantize->input(0)->produced_by("Div") : nullptr;
  const ir::Node* floor = divide ? divide->input(1)->produced_by("Max") : nullptr;
  return floor && floor->input(0)->produced_by("ReduceMax");
}

/// As in "int8 per channel", or the float type of an operand that is not quantized.
std::string describe_operand(const ir::Value* value) {
  const ir::Node* dequantize = dequantize_of(value);
  if (!dequantize) return type_name(value);
  const std::string type = type_name(dequantize->input(2) ? dequantize->input(2) : dequantize->input(0));
  if (is_per_token(dequantize->input(0)->produced_by("QuantizeLinear"))) return type + " per token at run time";
  const Tensor* scale = dequantize->constant_input(1);
  if (!scale) return type + " with scales from run time";
  if (const std::int64_t block = dequantize->integer("block_size", 0)) return text("{} in blocks of {}", type, block);
  return type + (scale->size() == 1 ? " per tensor" : " per channel");
}

ProductDescription describe_float_op(const ir::Node& node) {
  const ir::Outcome outcome = fuse_group(node);
  const auto* declined = std::get_if<ir::Declined>(&outcome);
  const bool fuses = std::holds_alternative<ir::Patch>(outcome);
  return {.name = node.display_name(),
          .op = node.op(),
          .input = describe_operand(node.input(0)),
          .weight = describe_operand(node.input(1)),
          .bias = node.input(2) ? describe_operand(node.input(2)) : "none",
          .fuses = fuses,
          .reason = declined ? declined->reason : std::string(fuses ? "" : "its input is not quantized")};
}

std::string describe_integer_input(const ir::Value* input) {
  const ir::Node* quantize = input ? input->produced_by("DynamicQuantizeLinear") : nullptr;
  if (!quantize) return type_name(input);
  return text("uint8 per {} at run time", is_per_token(quantize) ? "token" : "tensor");
}

ProductDescription describe_integer_op(const ir::Node& node, const ir::OpTraits& kind) {
  const bool packed = kind.integer_form == "weight-only";
  return {.name = node.display_name(),
          .op = node.op(),
          .input = describe_integer_input(node.input(0)),
          .weight = packed ? text("uint{} in blocks of {}", node.integer("bits", 4), node.integer("block_size", 0))
                           : type_name(node.input(kind.positions().weight.values)),
          .bias = "unknown",
          .fuses = !packed,
          .reason = packed ? "only its weight is quantized" : ""};
}

/// Whether the node takes rows from 8-bit integers that become floats afterwards.
bool reads_quantized_table(const ir::Node& node) {
  if (node.is("GatherBlockQuantized", ir::kMicrosoft)) return true;
  const Tensor* table = node.is("Gather") ? node.constant_input(0) : nullptr;
  const ir::Node* reader = table && table->rank() > 1 ? node.output()->sole_consumer() : nullptr;
  if (!reader || !is_8_bit(table->type())) return false;
  const ir::Node* scaling = reader->is("Cast") ? reader->output()->sole_consumer() : nullptr;
  return is_dequantize(*reader) || (scaling && scaling->is("Mul"));
}

/// As in "uint8", or "uint8 limited to 0..127" where a Clip narrows it.
std::string describe_quantizer(const ir::Node& quantize) {
  if (is_per_token(&quantize)) return "uint8 with scales from run time";
  std::string type = type_name(quantize.input(2) ? quantize.input(2) : quantize.output());
  const ir::Node* clip = quantize.output()->sole_consumer();
  const std::optional<Range> bounds = clip ? ir::clamp_bounds(*clip) : std::nullopt;
  const std::optional<QuantParams> params = activation_params(&quantize);
  if (!bounds || !params) return type;
  const IntegerRange limits = limits_of(params->type);
  return text("{} limited to {}..{}", type, quantize_value(bounds->min, 1, 0, limits),
              quantize_value(bounds->max, 1, 0, limits));
}

}  // namespace

std::vector<std::string> forms_in(const ir::Graph& graph) {
  std::set<std::string> forms;
  bool converts = false, has_tables = false;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    converts |= is_quantize(node) || is_dequantize(node);
    has_tables |= reads_quantized_table(node);
    if (is_folded_weight(node.output())) forms.emplace("weight-only");
    if (const ir::OpTraits* layer = integer_layer(node)) forms.emplace(layer->integer_form);
    if (node.op().starts_with("QLinear")) forms.emplace("qoperator");
    if (node.is("DynamicQuantizeLinear") || (is_quantize(node) && is_per_token(&node))) forms.emplace("dynamic");
    const ir::Node* weight = has_role(node, Role::layer) ? dequantize_of(node.input(1)) : nullptr;
    if (!weight) return;
    const ir::Value* stored = weight->input(0);
    while (stored->produced_by("Clip") || stored->produced_by("Cast")) stored = stored->producer()->input(0);
    const ir::Node* rounding = stored->producer();
    const bool fake = rounding && is_quantize(*rounding) &&
                      (rounding->constant_input(0) || rounding->input(0)->produced_by("Constant"));
    const ir::Node* input = dequantize_of(node.input(0));
    if (input && is_per_token(input->input(0)->produced_by("QuantizeLinear"))) return;
    forms.emplace(fake ? "fake-quant" : input ? "qdq" : "weight-only");
  });
  if (forms.empty()) forms.emplace(has_tables ? "weight-only" : converts ? "qdq" : "float");
  return {forms.begin(), forms.end()};
}

void describe(const ir::Model& model, ModelDescription& description) {
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (has_role(node, Role::layer)) description.products.push_back(describe_float_op(node));
    if (const ir::OpTraits* kind = integer_layer(node))
      description.products.push_back(describe_integer_op(node, *kind));
    if (is_quantize(node) && node.output()) ++description.activation_quantizers[describe_quantizer(node)];
    if (node.is("DynamicQuantizeLinear")) ++description.activation_quantizers["uint8 with scales from run time"];
  });
}

}  // namespace qfuse::qdq
