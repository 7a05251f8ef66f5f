#include "qdq/placement.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/data_flow.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

using Readers = Quantizer::Readers;

const char* constant_obstacle(const Tensor& constant) {
  if (constant.type() != ElementType::float32) return "a constant is not float32";
  const bool ordinary =
      std::ranges::all_of(constant.values<float>(), [](float value) { return std::abs(value) < kSmallestMask; });
  return ordinary ? nullptr : "a constant is as large as a mask";
}

class Placer {
 public:
  Placer(const ir::Graph& graph, const PlacementOptions& options, const Choices& choices, const Layout& layout)
      : graph_(graph), integer_io_(options.integer_io), layout_(layout), choices_(choices) {}

  Placement run() && {
    ir::for_each_node(graph_, [&](const ir::Node& node) { find_candidate(node); });
    keep_those_with_integer_inputs();
    keep_those_that_feed_layers();
    choose_rounded_values();
    add_quantizers();
    join_bridges();
    ir::for_each_node(graph_, [&](const ir::Node& node) {
      if (placement_.integer_nodes.contains(&node) || already_quantized_.contains(&node) || !computes_floats(node))
        return;
      placement_.float_nodes.push_back({&node, reasons_.at(&node)});
    });
    return std::move(placement_);
  }

 private:
  struct Candidate {
    const ir::Node* node;
    const OpSpec* spec;
    ir::Values inputs;   // the activations
    ir::Values outputs;  // those in use
    bool integer = false;
    bool is_residual = false;  // an Add that the runtime merges into the Conv before it

    bool is_layer() const { return spec->role == Role::layer || is_residual; }
  };

  void find_candidate(const ir::Node& node) {
    if (layout_.rounds_skip_input != Skips::none) note_depths(node);
    const OpSpec* spec = find_spec(node);
    if (placement_.integer_nodes.contains(&node)) return;  // a layer's bias
    if (!spec) {
      reasons_[&node] = "this op has no 8-bit form";
    } else if (is_quantized_already(node, *spec)) {
      already_quantized_.insert(&node);
    } else if (const char* obstacle = spec->obstacle_for(node)) {
      reasons_[&node] = obstacle;
    } else if (spec->role == Role::layer) {
      add_layer(node, *spec);
    } else if (const NodeChoice choice = choice_for(choices_, node.display_name());
               choice.treatment != Treatment::integer) {
      reasons_[&node] = choice.reason;
    } else if (const ir::Value* skip = skip_input_of(node)) {
      candidates_.push_back({.node = &node, .spec = spec, .inputs = {skip}, .is_residual = true});
    } else if (layout_.only_layer_inputs && (spec->role == Role::bridge || !is_any_of(node, layout_.joining_ops))) {
      reasons_[&node] = text("{} needs no Q and DQ around it", layout_.runtime);
    } else if (spec->role == Role::bridge) {
      bridges_.push_back(&node);
    } else {
      const auto inputs = spec->inputs_of(node);
      Candidate& candidate = candidates_.emplace_back(Candidate{&node, spec, {inputs.begin(), inputs.end()}});
      std::ranges::copy_if(spec->outputs_of(node), std::back_inserter(candidate.outputs), ir::is_used);
    }
  }

  /// For an Add after a Conv on integers, where the target wants only its other operand quantized. Of two such Convs,
  /// the one at the end of the shorter branch is the shortcut.
  const ir::Value* skip_input_of(const ir::Node& add) const {
    if (layout_.rounds_skip_input == Skips::none || !add.is("Add")) return nullptr;
    const ir::Node* next = add.output()->sole_consumer();
    if (layout_.rounds_skip_input == Skips::before_clamps && !(next && ir::clamp_bounds(*next))) return nullptr;
    const auto depth_of = [&](const ir::Value* value) {
      return value->sole_consumer() && convolved_.contains(value) ? depths_.at(value) : 0;
    };
    const std::size_t first = depth_of(add.input(0)), second = depth_of(add.input(1));
    const ir::Value* skip = add.input(first >= second ? 1 : 0);
    return first + second > 0 && !skip->constant() ? skip : nullptr;
  }

  void note_depths(const ir::Node& node) {
    std::size_t depth = 0;
    for (const ir::Value* input : node.inputs()) depth = std::max(depth, input ? depths_[input] : 0);
    for (const ir::Value* output : node.outputs()) depths_[output] = depth + 1;
  }

  static bool is_quantized_already(const ir::Node& node, const OpSpec& spec) {
    return std::ranges::all_of(spec.inputs_of(node), dequantize_of) &&
           (spec.role == Role::layer || quantize_of(node.output()));
  }

  void add_layer(const ir::Node& node, const OpSpec& spec) {
    auto match = match_layer(node);
    if (auto* reason = std::get_if<std::string>(&match)) {
      reasons_[&node] = std::move(*reason);
      return;
    }
    Layer& layer = std::get<Layer>(match);
    const NodeChoice choice = choice_for(choices_, node.display_name());
    layer.treatment = choice.treatment;
    if (choice.treatment != Treatment::excluded) placement_.layers.push_back(layer);
    if (is_dynamic(choice.treatment)) {
      already_quantized_.insert(&node);
      if (layer.bias) already_quantized_.insert(layer.bias->node);
    }
    if (choice.treatment != Treatment::integer) {
      reasons_[&node] = choice.reason;
      return;
    }
    candidates_.push_back({&node, &spec, {&layer.input()}, {&layer.output()}});
    if (layer.bias) placement_.integer_nodes.insert(layer.bias->node);
    available_.insert(&layer.input());
    if (!layer.is_matrix()) convolved_.insert(&layer.output());
  }

  const char* input_obstacle(const ir::Value* input) const {
    if (!input) return "an input is missing";
    if (input->constant()) return constant_obstacle(*input->constant());
    return available_.contains(input) || activation_params(dequantize_of(input)) ? nullptr : "an input is float";
  }

  bool is_integer_port(const ir::Value* value) const { return integer_io_ && is_data_port(*value); }

  void keep_those_with_integer_inputs() {
    for (const ir::Value* input : graph_.inputs()) {
      if (is_integer_port(input)) available_.insert(input);
    }
    std::vector<Candidate> kept;
    for (Candidate& candidate : candidates_) {
      const char* obstacle = nullptr;
      if (!candidate.is_layer()) {
        if (std::ranges::all_of(candidate.inputs, [](const ir::Value* input) { return input && input->constant(); })) {
          obstacle = "its data is a float constant";
        }
        for (const ir::Value* input : candidate.inputs) obstacle = obstacle ? obstacle : input_obstacle(input);
      }
      if (obstacle) {
        reasons_[candidate.node] = obstacle;
      } else {
        available_.insert(candidate.outputs.begin(), candidate.outputs.end());
        kept.push_back(std::move(candidate));
      }
    }
    candidates_ = std::move(kept);
  }

  bool is_wanted(const ir::Value* value) const {
    return wanted_.contains(value) || activation_params(quantize_of(value));
  }

  void keep_those_that_feed_layers() {
    if (integer_io_) wanted_.insert(graph_.outputs().begin(), graph_.outputs().end());
    for (auto candidate = candidates_.rbegin(); candidate != candidates_.rend(); ++candidate) {
      candidate->integer =
          candidate->is_layer() ||
          std::ranges::any_of(candidate->outputs, [&](const ir::Value* output) { return is_wanted(output); });
      if (candidate->integer) wanted_.insert(candidate->inputs.begin(), candidate->inputs.end());
    }
  }

  void choose_rounded_values() {
    for (Candidate& candidate : candidates_) {
      // After a node that must round anyway, a clamp from zero narrows the range for free. Other lower bounds
      // would not be on the grid, and a float reader such as Acos may rely on them.
      const ir::Value* input = candidate.inputs[0];
      const std::optional<Range> bounds = ir::clamp_bounds(*candidate.node);
      candidate.integer |= bounds && bounds->min == 0 && rounded_.contains(input) && input->sole_consumer();
      if (!candidate.integer) {
        reasons_[candidate.node] = "no quantized layer reads its result";
        continue;
      }
      placement_.integer_nodes.insert(candidate.node);
      integer_specs_[candidate.node] = candidate.spec;
      for (const ir::Value* output : candidate.outputs) {
        const bool may_give_floats =
            !candidate.spec->fused_to_float.empty() || (candidate.is_layer() && layout_.only_layer_inputs);
        // Where no op joins in, a pair belongs to the layer that reads it.
        const bool pairs_at_readers = layout_.only_layer_inputs && layout_.joining_ops.empty();
        if (!may_give_floats || (is_wanted(output) && !pairs_at_readers)) rounded_.insert(output);
      }
    }
  }

  /// Follows the value while a single node that keeps its parameters reads it.
  const ir::Value* end_of_chain(const ir::Value* value) const {
    while (true) {
      const auto reader = integer_specs_.find(value->sole_consumer());
      if (reader == integer_specs_.end() || !reader->second->keeps_params()) return value;
      if (reader->first->input(0) != value || reader->first->outputs().size() != 1) return value;
      value = reader->first->output();
    }
  }

  std::size_t add_group(const ir::Value* first, std::optional<Range> fixed_range) {
    const ir::Value* last = end_of_chain(first);
    std::optional<QuantParams> existing = activation_params(dequantize_of(first));
    placement_.groups.push_back({last, fixed_range, existing ? existing : activation_params(quantize_of(last))});
    return placement_.groups.size() - 1;
  }

  void add_quantizer(const ir::Value* value, std::size_t group, Readers readers) {
    const std::optional<QuantParams>& existing = placement_.groups[group].existing;
    if (existing &&
        (existing == activation_params(dequantize_of(value)) || existing == activation_params(quantize_of(value)))) {
      readers = Readers::none;
    }
    placement_.quantizers.push_back({value, group, readers});
    placement_.group_of[value] = group;
  }

  void add_if_new(const ir::Value* value, Readers readers) {
    if (placement_.group_of.contains(value)) return;
    add_quantizer(value, add_group(value, std::nullopt), readers);
    // A bridge's range is for the sake of its fused op, which needs an 8-bit input too.
    const bool joinable = value->producer() && rounded_.contains(value->producer()->input(0));
    const OpSpec* producer = joinable ? find_spec(*value->producer()) : nullptr;
    if (producer && producer->role == Role::bridge) placement_.groups.back().preferred_range = producer->fixed_range;
  }

  /// This changes no number: such a node has a DQ before it and a Q after it already, which the executor fuses.
  void join_bridges() {
    for (const ir::Node* node : bridges_) {
      const ir::Value* output = node->output();
      const bool read_as_integers =
          placement_.group_of.contains(output) && (integer_io_ || !output->is_graph_output()) &&
          std::ranges::all_of(output->uses(), [&](const ir::Use& use) { return integer_specs_.contains(use.node); });
      if (rounded_.contains(node->input(0)) && read_as_integers) {
        already_quantized_.insert(node);
      } else {
        reasons_[node] = "it runs on integers only between two 8-bit tensors";
      }
    }
  }

  void add_quantizers() {
    for (const ir::Value* input : graph_.inputs()) {
      if (is_integer_port(input)) add_if_new(input, Readers::all);
    }
    for (const Candidate& candidate : candidates_) {
      if (!candidate.integer) continue;
      for (const ir::Value* input : candidate.inputs) {
        add_if_new(input, is_integer_port(input) && input->is_graph_output() ? Readers::all : Readers::integer_nodes);
      }
      if (layout_.centres_transposed_input && candidate.node->is("ConvTranspose"))
        placement_.groups[placement_.group_of.at(candidate.inputs[0])].centred = true;
      for (const ir::Value* output : candidate.outputs) {
        if (!rounded_.contains(output)) continue;
        const std::size_t input_group = placement_.group_of.at(candidate.inputs[0]);
        add_quantizer(output,
                      candidate.spec->keeps_params() ? input_group : add_group(output, candidate.spec->fixed_range),
                      Readers::all);
        if (candidate.node->is("GlobalAveragePool")) placement_.groups.back().averaged = input_group;
      }
    }
    for (const ir::Value* output : graph_.outputs()) {
      if (is_integer_port(output)) add_if_new(output, Readers::all);
    }
  }

  const ir::Graph& graph_;
  bool integer_io_;
  const Layout& layout_;
  const Choices& choices_;
  Placement placement_;
  std::vector<Candidate> candidates_;
  std::vector<const ir::Node*> bridges_;
  std::unordered_map<const ir::Node*, std::string> reasons_;
  std::unordered_map<const ir::Node*, const OpSpec*> integer_specs_;
  std::unordered_set<const ir::Node*> already_quantized_;
  std::unordered_map<const ir::Value*, std::size_t> depths_;  // the nodes on the longest way to it
  std::unordered_set<const ir::Value*> convolved_;
  std::unordered_set<const ir::Value*> available_;  // could be had as integers without a new conversion
  std::unordered_set<const ir::Value*> wanted_;     // is read as integers
  std::unordered_set<const ir::Value*> rounded_;    // is produced as integers
};

}  // namespace

std::vector<std::string> Placement::observed_values() const {
  std::vector<std::string> names;
  for (const ParamGroup& group : groups) {
    if (group.needs_calibration()) names.push_back(group.measured->name());
  }
  return names;
}

std::string ParamGroup::key() const { return type ? text("{}@{}", measured->name(), *type) : measured->name(); }

Placement place_quantizers(const ir::Graph& graph, const PlacementOptions& options, const Choices& choices,
                           const Layout& layout) {
  return Placer(graph, options, choices, layout).run();
}

}  // namespace qfuse::qdq
