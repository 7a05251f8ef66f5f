#include "core/convert.h"
#include "core/element_type.h"
#include "ir/queries.h"
#include "qdq/data_flow.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"
#include "targets/operands.h"
#include "targets/qnn/masks.h"
#include "targets/qnn/ops.h"
#include "targets/qnn/target.h"

namespace qfuse::targets::qnn {
namespace {

using Readers = qdq::Quantizer::Readers;

/// Their constants are weights or statistics, which one scale would ruin.
constexpr std::string_view kKeptInFloat[] = {"BatchNormalization", "GRU", "LSTM", "STFT"};

bool is_integer_bias(const ir::Value& value) {
  const ir::Node* dequantize = qdq::dequantize_of(&value);
  return dequantize && dequantize->input(0)->type.element == ElementType::int32;
}

/// The nodes that only move the state of a recurrent op, to it or from it.
std::unordered_set<const ir::Node*> state_carriers(const ir::Graph& graph) {
  constexpr std::size_t kFirstStateInput = 5;
  std::unordered_set<const ir::Node*> carriers;
  const auto joins = [&](const ir::Node* node) {
    return node && (moves_data(*node) || node->is("Concat")) && carriers.insert(node).second;
  };
  ir::for_each_node(graph, [&](const ir::Node& op) {
    if (!is_any_of(op, {"LSTM", "GRU"})) return;
    for (const ir::Value* state : {op.input(kFirstStateInput), op.input(kFirstStateInput + 1)}) {
      while (state && joins(state->producer())) state = state->producer()->input(0);
    }
    for (const ir::Value* state : {op.output(1), op.output(2)}) {
      while (state && joins(state->sole_consumer())) state = state->sole_consumer()->output();
    }
  });
  return carriers;
}

class EveryOpPlacer {
 public:
  EveryOpPlacer(const ir::Graph& graph, const qdq::PlacementOptions& options, const qdq::Choices& choices)
      : graph_(graph),
        options_(options),
        choices_(choices),
        masked_(masked_values(graph)),
        carriers_(state_carriers(graph)) {}

  qdq::Placement run() && {
    ir::for_each_node(graph_, [&](const ir::Node& node) { visit(node); });
    for (const ir::Value* input : graph_.inputs()) {
      if (is_integer_port(*input)) round_at_source(*input, add_group(*input, first_type_of(*input)));
    }
    for (const ir::Node* node : order_) add_quantizers(*node, units_.at(node));
    for (const ir::Value* output : graph_.outputs()) {
      if (is_integer_port(*output) && !placement_.group_of.contains(output))
        round_at_source(*output, add_group(*output, options_.activations));
    }
    placement_.has_norm_biases = true;
    return std::move(placement_);
  }

 private:
  /// A node on integers, with the Add of its bias if it has one.
  struct Unit {
    ElementType type;
    std::vector<std::size_t> inputs;  // the positions of its data
    ir::Values outputs;
    bool keeps_params = false;
  };

  bool is_integer_port(const ir::Value& value) const { return options_.integer_io && qdq::is_data_port(value); }

  bool is_integer_output(const ir::Value& value) const {
    return value.is_graph_output() && is_integer_port(value) && std::ranges::count(graph_.outputs(), &value) > 0;
  }

  /// Such a node becomes a constant once the shapes are fixed.
  bool follows_from_shapes(const ir::Node& node) {
    const auto is_known = [&](const ir::Value* input) { return !input || input->constant() || known_.contains(input); };
    const bool follows = node.is("Shape") || node.is("Size") ||
                         (node.subgraphs().empty() && !ir::draws_random_numbers(node) &&
                          std::ranges::all_of(node.inputs(), is_known) && !qdq::is_dequantize(node));
    if (follows) known_.insert(node.outputs().begin(), node.outputs().end());
    return follows;
  }

  void visit(const ir::Node& node) {
    if (follows_from_shapes(node) || qdq::is_quantize(node) || qdq::is_dequantize(node)) return;
    if (placement_.integer_nodes.contains(&node)) return;  // a layer's bias
    if (qdq::dequantize_of(node.input(0)) && qdq::dequantize_of(node.input(1)) && is_layer(node)) return;
    const qdq::NodeChoice choice = qdq::choice_for(choices_, node.display_name());
    Unit unit{choice.activations.value_or(options_.activations)};
    std::string reason =
        is_layer(node) && node.constant_input(1) ? describe_layer(node, choice, unit) : describe_plain_op(node, unit);
    if (reason.empty() && choice.treatment != Treatment::integer) reason = choice.reason;
    if (reason.empty() && choice.treatment == Treatment::integer) {
      placement_.integer_nodes.insert(&node);
      units_.emplace(&node, std::move(unit));
      order_.push_back(&node);
    } else if (qdq::computes_floats(node)) {
      placement_.float_nodes.push_back({&node, std::move(reason)});
    }
  }

  /// Both return why the node stays float, or nothing.
  std::string describe_layer(const ir::Node& node, const qdq::NodeChoice& choice, Unit& unit) {
    if (const char* obstacle = qdq::find_spec(node)->obstacle_for(node)) return obstacle;
    auto match = qdq::match_layer(node);
    if (auto* reason = std::get_if<std::string>(&match)) return std::move(*reason);
    qdq::Layer& layer = std::get<qdq::Layer>(match);
    layer.treatment = choice.treatment;
    if (choice.treatment != Treatment::excluded) placement_.layers.push_back(layer);
    if (choice.treatment == Treatment::integer && layer.bias) placement_.integer_nodes.insert(layer.bias->node);
    unit.inputs = {0};
    unit.outputs = {&layer.output()};
    return {};
  }

  std::string describe_plain_op(const ir::Node& node, Unit& unit) const {
    if (const char* reason = cpu_reason(node)) return reason;
    if (node.is("LpPool")) return "this op has no 8-bit form";  // stored plans have no range for it
    if (carriers_.contains(&node)) return "it carries a recurrent state, which may outgrow any samples";
    if (const char* reason = reason_for_float(node, unit.type)) return reason;
    if (carriers_.contains(&node)) return "it carries a recurrent state, which may outgrow any samples";
    if (is_any_of(node, kKeptInFloat)) return "its constants have no integer form";
    const qdq::OpSpec* row = qdq::find_spec(node);
    const char* obstacle = row ? row->obstacle_for(node) : nullptr;
    if (obstacle && node.is("AveragePool")) return obstacle;
    for (std::size_t index = 0; index < node.inputs().size(); ++index) {
      const ir::Value* input = node.input(index);
      if (!input || !qdq::is_float32(*input) || qdq::steers({&node, index}) || qdq::is_norm_bias({&node, index}))
        continue;
      if (index == 2 && is_integer_bias(*input)) continue;
      if (masked_.contains(input)) return "it handles a mask, beside which no other value would be left";
      if (input->constant() && !all_finite(*input->constant())) return "a constant is not finite";
      unit.inputs.push_back(index);
    }
    if (unit.inputs.empty()) return "it has no float32 input";
    std::ranges::copy_if(node.outputs(), std::back_inserter(unit.outputs),
                         [](const ir::Value* output) { return ir::is_used(output) && qdq::is_float32(*output); });
    unit.keeps_params = (row && row->keeps_params() && !obstacle) || needs_equal_params(node) ||
                        (node.is("Pad") && pads_with_own_values(node));
    // QNN leaves a 16-bit Clip's work to the Q after it, so that must have the Clip's own range.
    if (node.is("Clip") && !is_8_bit(unit.type) && !node.input(0)->sole_consumer()) unit.keeps_params = false;
    return {};
  }

  static bool pads_with_own_values(const ir::Node& pad) {
    const Tensor* fill = ir::float_constant(pad, 2);
    return !pad.input(2) ||
           (fill && std::ranges::count(fill->values<float>(), 0.0F) == std::ssize(fill->values<float>()));
  }

  /// The uses of the value as data, by nodes of that type.
  std::vector<ir::Use> readers_of(const ir::Value& value, ElementType type) const {
    std::vector<ir::Use> uses;
    std::ranges::copy_if(value.uses(), std::back_inserter(uses), [&](const ir::Use& use) {
      const auto unit = units_.find(use.node);
      return unit != units_.end() && unit->second.type == type &&
             std::ranges::binary_search(unit->second.inputs, use.index);
    });
    return uses;
  }

  /// For a value that is made in float: the widest type that a reader wants.
  ElementType first_type_of(const ir::Value& value) const {
    std::optional<ElementType> widest;
    for (const ir::Use& use : value.uses()) {
      const auto unit = units_.find(use.node);
      if (unit != units_.end() && (!widest || bits_of(unit->second.type) > bits_of(*widest)))
        widest = unit->second.type;
    }
    return widest.value_or(options_.activations);
  }

  /// Follows the value while a single node of that type selects from it or clamps it, or if it `may_join`, joins it
  /// to others. That spares the Concat a second rounding, which QNN does coarsely.
  const ir::Value* end_of_chain(const ir::Value* value, ElementType type, bool may_join) const {
    while (!value->constant()) {
      const ir::Node* reader = value->sole_consumer();
      const auto unit = units_.find(reader);
      if (unit == units_.end() || unit->second.type != type || unit->second.outputs.empty()) break;
      const qdq::OpSpec* row = qdq::find_spec(*reader);
      const bool selects = unit->second.keeps_params && row && row->keeps_params() && reader->outputs().size() == 1;
      if (!selects && !(may_join && reader->is("Concat"))) break;
      value = reader->output();
    }
    return value;
  }

  std::size_t add_group(const ir::Value& first, ElementType type, bool may_join = false) {
    const ir::Value* last = end_of_chain(&first, type, may_join);
    if (may_join) {
      const auto [joined, is_new] = joined_groups_.try_emplace({last, type}, placement_.groups.size());
      if (!is_new) return joined->second;
    }
    qdq::ParamGroup& group = placement_.groups.emplace_back(qdq::ParamGroup{last});
    if (type != options_.activations) group.type = type;
    group.exact = true;
    group.centred = first.constant() && !is_8_bit(type) && std::ranges::any_of(first.uses(), is_norm_gain);
    return placement_.groups.size() - 1;
  }

  void add_quantizer(const ir::Value& value, std::size_t group, Readers readers, std::vector<ir::Use> uses = {}) {
    placement_.quantizers.push_back({&value, group, readers, std::move(uses)});
    placement_.group_of.emplace(&value, group);
    typed_groups_[{&value, placement_.groups[group].type.value_or(options_.activations)}] = group;
  }

  void round_at_source(const ir::Value& value, std::size_t group) { add_quantizer(value, group, Readers::all); }

  /// The group through which nodes of that type read the value.
  std::size_t input_group(const ir::Value& value, ElementType type) {
    if (const auto found = typed_groups_.find({&value, type}); found != typed_groups_.end()) return found->second;
    const std::size_t group = add_group(value, type);
    const std::optional<QuantParams> existing = qdq::tensor_params(qdq::dequantize_of(&value));
    if (existing && existing->type == type) {
      placement_.groups[group].existing = existing;
      add_quantizer(value, group, Readers::none);
    } else if (is_integer_output(value) && !placement_.group_of.contains(&value)) {
      round_at_source(value, group);
    } else {
      add_quantizer(value, group, Readers::listed, readers_of(value, type));
    }
    return group;
  }

  std::size_t output_group(const ir::Node& node, const ir::Value& output, ElementType type, std::size_t from) {
    const qdq::OpSpec* row = qdq::find_spec(node);
    const std::optional<QuantParams> required = fixed_params_for(node, type);
    if (!required && !(row && row->fixed_range) && !is_any_of(node, {"GlobalAveragePool", "HardSigmoid"}))
      return add_group(output, type, true);
    const std::size_t index = add_group(output, type);
    qdq::ParamGroup& group = placement_.groups[index];
    group.required = required;
    if (row && is_8_bit(type))
      (row->role == qdq::Role::bridge ? group.preferred_range : group.fixed_range) = row->fixed_range;
    // QNN leaves its clamping to the Q.
    if (node.is("HardSigmoid")) group.fixed_range = Range{0, 1};
    if (node.is("GlobalAveragePool")) group.averaged = from;
    return index;
  }

  void add_quantizers(const ir::Node& node, const Unit& unit) {
    std::vector<std::size_t> groups;
    groups.reserve(unit.inputs.size());
    for (const std::size_t index : unit.inputs) groups.push_back(input_group(*node.input(index), unit.type));
    for (const ir::Value* output : unit.outputs) {
      const std::optional<QuantParams> existing = qdq::tensor_params(qdq::quantize_of(output));
      if (existing && existing->type == unit.type) continue;
      round_at_source(*output, unit.keeps_params ? groups[0] : output_group(node, *output, unit.type, groups[0]));
    }
  }

  const ir::Graph& graph_;
  const qdq::PlacementOptions& options_;
  const qdq::Choices& choices_;
  std::unordered_set<const ir::Value*> masked_;
  std::unordered_set<const ir::Node*> carriers_;
  std::unordered_set<const ir::Value*> known_;  // from the shapes alone
  std::unordered_map<const ir::Node*, Unit> units_;
  std::vector<const ir::Node*> order_;
  std::map<std::pair<const ir::Value*, ElementType>, std::size_t> typed_groups_, joined_groups_;
  qdq::Placement placement_;
};

}  // namespace

qdq::Placement place(const ir::Graph& graph, const qdq::PlacementOptions& options, const qdq::Choices& choices) {
  return EveryOpPlacer(graph, options, choices).run();
}

}  // namespace qfuse::targets::qnn
