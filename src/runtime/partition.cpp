#include "runtime/partition.h"

#include <unordered_set>

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/extract.h"
#include "ir/fused_ops.h"
#include "ir/known_shapes.h"
#include "ir/op_traits.h"
#include "ir/opset_changes.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

bool is_in(std::span<const OpEntry> family, const ir::Node& node) {
  return std::ranges::any_of(family, [&](const OpEntry& entry) { return node.is(entry.op, entry.domain); });
}

/// The other families are plain reference code, draw other random numbers, or end their loops by another rule.
bool is_tuned(const ir::Node& node) {
  const auto families = {
      binary_ops(),   conv_ops(),   conv_transpose_ops(), gather_blocks_ops(), gather_scatter_ops(),
      indexing_ops(), matmul_ops(), movement_ops(),       normalization_ops(), packed_weights_ops(),
      pad_ops(),      pool_ops(),   quantized_ops(),      recurrent_ops(),     reduction_ops(),
      resize_ops(),   shape_ops(),  unary_ops(),          rotary_ops(),        group_query_attention_ops()};
  const bool is_listed = node.is("If") || node.is("QLinearSoftmax", ir::kMicrosoft) ||
                         std::ranges::any_of(families, [&](auto family) { return is_in(family, node); });
  return is_listed && node.domain() != kPrivate;
}

/// A host computes 16-bit floats in its own way, and the kernels have no doubles.
bool has_kernels(const ir::Node& node, const ir::Value& value) {
  using enum ElementType;
  constexpr ElementType kTypes[] = {float32, uint8, int8, uint16, int16, int32, int64, boolean};
  const ElementType type = value.type.element;
  if (value.constant() && (type == int4 || type == uint4))
    return qdq::is_dequantize(node) || node.op() == "GatherBlockQuantized";
  return std::ranges::count(kTypes, type) > 0;
}

/// Where ONNX Runtime departs from the specification, or takes what that forbids, a model may count on it.
bool host_has_own_rule(const ir::Node& node) {
  const auto any_value = [&](std::size_t input, auto test) {
    const Tensor* constant = node.constant_input(input);
    return constant && std::ranges::any_of(to_vector<double>(*constant), test);
  };
  if (node.is("Slice")) {
    return any_value(4, [](double step) { return step < 0; }) &&
           any_value(2, [](double end) { return end >= std::numeric_limits<std::int32_t>::max(); });
  }
  if (qdq::is_quantize(node) || qdq::is_dequantize(node))
    return !node.constant_input(0) && any_value(1, [](double scale) { return !(scale > 0); });
  if (!node.attribute("auto_pad", std::string()).starts_with("SAME")) return false;
  if (node.op().ends_with("Pool"))
    return std::ranges::any_of(node.attribute("dilations", Shape{}), [](std::int64_t step) { return step > 1; });
  if (!node.is("ConvTranspose")) return false;
  const Shape strides = node.attribute("strides", Shape{}), weight = ir::static_shape(*node.input(1)).value_or(Shape{});
  return weight.size() == strides.size() + 2 &&
         !std::equal(strides.begin(), strides.end(), weight.begin() + 2, std::less_equal());
}

bool suits_operands(const ir::Node& node) {
  if (host_has_own_rule(node)) return false;
  if (is_any_of(node, {"MatMul", "Gemm", "Erf"})) return node.input(0)->type.element == ElementType::float32;
  if (node.is("Dropout")) return !node.input(2);  // it may be told to train
  if (node.is("QGemm", ir::kMicrosoft)) {
    const ir::Value* bias = node.input(traits_of(node)->positions().integer_bias);
    return !bias || bias->rank() < 2;
  }
  return true;
}

bool has_product(const ir::Node& node) {
  if (has_role(node, qdq::Role::layer) || integer_layer(node) || is_in(recurrent_ops(), node) ||
      is_any_of(node, {"FusedConv", "FusedGemm", "FusedMatMul"}, ir::kMicrosoft)) {
    return true;
  }
  return std::ranges::any_of(node.subgraphs(), [](const auto& subgraph) {
    return std::ranges::any_of(subgraph.second->nodes(), has_product);
  });
}

/// For each node, the turn in which it runs: the executor has the even turns, and the host the odd ones.
std::unordered_map<const ir::Node*, std::size_t> assign_turns(const ir::Model& model,
                                                              FunctionRef<bool(const ir::Node&)> is_free) {
  const std::list<ir::Node>& nodes = model.graph().nodes();
  std::unordered_map<const ir::Node*, std::size_t> turns, first_read;
  std::unordered_set<const ir::Node*> weights, follow_readers;
  for (const ir::Node& node : nodes) {
    std::size_t turn = 0;
    bool from_constants = true;
    for (const ir::Value* input : ir::variable_inputs(node)) {
      const ir::Node* producer = input->producer();
      if (producer) turn = std::max(turn, turns.at(producer));
      from_constants = from_constants && weights.contains(producer);
    }
    const bool is_taken = is_free(node) && runs_well(model, node);
    turns[&node] = turn + (turn % 2 == (is_taken ? 0 : 1) ? 0 : 1);
    if (from_constants) weights.insert(&node);
    if (is_taken && (from_constants || qdq::is_dequantize(node))) follow_readers.insert(&node);
  }
  // A weight or a DQ belongs with the node that reads it, whoever runs that.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    std::size_t& turn = turns[&*node];
    if (const auto read = first_read.find(&*node); follow_readers.contains(&*node) && read != first_read.end())
      turn = read->second;
    for (const ir::Value* input : ir::variable_inputs(*node)) {
      std::size_t& earliest = first_read.try_emplace(input->producer(), turn).first->second;
      earliest = std::min(earliest, turn);
    }
  }
  return turns;
}

}  // namespace

void restate_for_executor(ir::Model& model) {
  if (model.opsets.try_emplace("", ir::kOldestWorkingOpset).first->second < ir::kOldestWorkingOpset) {
    for (const ir::Node* node :
         ir::nodes_where(model.graph(), [](const ir::Node& each) { return each.domain().empty(); }))
      ir::at_node(*node, [&] { ir::raise_node(model, *node, ir::kOldestWorkingOpset); });
    model.opsets[""] = ir::kOldestWorkingOpset;
  }
  ir::rewrite(model, {ir::expand_fused_op, ir::open_fused_op});
}

bool runs_well(const ir::Model& model, const ir::Node& node) {
  constexpr std::int64_t kOpsetOfFirstResize = 10;  // whose nearest pixel ONNX Runtime chooses by the scales
  try {
    bool suits = true;
    const auto check = [&](const ir::Node& each) {
      const auto is_typed = [&](const ir::Value* value) { return !value || has_kernels(each, *value); };
      suits = suits && std::ranges::all_of(each.inputs(), is_typed) && std::ranges::all_of(each.outputs(), is_typed) &&
              suits_operands(each) && !(each.is("Resize") && model.opset() == kOpsetOfFirstResize);
    };
    ir::Values outputs = node.outputs();
    std::erase(outputs, nullptr);
    const ir::Node* const alone[] = {&node};
    ir::Model trial = ir::extract(model, alone, ir::variable_inputs(node), outputs);
    ir::for_each_node(trial.graph(), check);
    if (!suits) return false;
    restate_for_executor(trial);
    ir::for_each_node(trial.graph(), [&](const ir::Node& each) {
      suits = suits && is_tuned(each);
      if (suits && !each.is("If")) create_operator(each);
    });
    return suits;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::vector<const ir::Node*>> partition(const ir::Model& model,
                                                    FunctionRef<bool(const ir::Node&)> is_free) {
  const auto turns = assign_turns(model, is_free);
  std::vector<std::vector<const ir::Node*>> parts;
  for (const ir::Node& node : model.graph().nodes()) {
    const std::size_t turn = turns.at(&node);
    if (turn % 2 != 0) continue;
    parts.resize(std::max(parts.size(), turn / 2 + 1));
    parts[turn / 2].push_back(&node);
  }
  std::erase_if(parts, [&](const std::vector<const ir::Node*>& part) {
    return part.size() < turns.size() &&
           std::ranges::none_of(part, [](const ir::Node* node) { return has_product(*node); });
  });
  return parts;
}

}  // namespace qfuse::runtime
