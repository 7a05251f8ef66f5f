// Which layers run on integers. Nothing is predicted here: the executor's own rewrites tell.
#include "core/element_type.h"
#include "ir/names.h"
#include "ir/queries.h"
#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "runtime/operator.h"
#include "runtime/partition.h"
#include "targets/operands.h"
#include "targets/plugin/target.h"

namespace qfuse::targets::plugin {
namespace {

/// Marks on a layer.
constexpr char kOnIntegers[] = "qfuse.on_integers", kLeftToHost[] = "qfuse.left_to_host";

std::set<std::string> names_on_integers(const ir::Model& model) {
  ir::Model lowered = model.clone();
  runtime::tidy(lowered);
  runtime::lower(lowered);
  std::set<std::string> names;
  ir::for_each_node(lowered.graph(), [&](const ir::Node& node) {
    if (integer_layer(node) ||
        is_any_of(node, {"ScaledConv", "ScaledMatMul", "QLinearConvTranspose"}, runtime::kPrivate))
      names.insert(node.name());
  });
  return names;
}

Verdict judge(const ir::Node& node) {
  if (node.spec().attributes.contains(kLeftToHost))
    return in_float("the plugin leaves it to ONNX Runtime, for its types or attributes", Cure::none);
  if (!is_layer(node) || node.spec().attributes.contains(kOnIntegers)) return std::nullopt;
  const ir::Node *input = qdq::dequantize_of(node.input(0)), *weight = qdq::dequantize_of(node.input(1));
  if (Verdict missing = missing_operand(node, input, weight)) return missing;
  if (!is_8_bit(integer_type(*input)))
    return in_float(text("there is no kernel for {} activations", integer_type(*input)));
  if (!is_per_tensor(*input)) return in_float("its input has several scales");
  if (is_blocked(*weight) || !scales_outputs(node, *weight))
    return in_float("its weight's scales do not lie along the output channels");
  return in_float(
      node.is("ConvTranspose") ? "its windows overlap, and no Q follows it" : "no integer kernel takes its form",
      Cure::none);
}

}  // namespace

void check(ir::Model& model, Report& report) {
  const auto layers = [](const ir::Node& node) { return is_layer(node); };
  ir::name_nodes(model, layers);
  const std::set<std::string> on_integers = names_on_integers(model);
  for (const ir::Node* layer : ir::nodes_where(model.graph(), layers)) {
    ir::Attributes marked = layer->spec().attributes;
    if (!runtime::runs_well(model, *layer)) marked[kLeftToHost] = std::int64_t{1};
    if (on_integers.contains(layer->name())) marked[kOnIntegers] = std::int64_t{1};
    model.set_attributes(*layer, std::move(marked));
  }
  report.judge_nodes(model.graph(), judge);
}

}  // namespace qfuse::targets::plugin
