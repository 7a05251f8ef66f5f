#include "calibrate/equalize/rescale.h"

#include <unordered_set>

#include "core/convert.h"
#include "core/memory.h"
#include "core/shape.h"
#include "ir/queries.h"
#include "qdq/layer.h"

namespace qfuse::calibrate {
namespace {

float scale_of(const ScaledValue* value, std::size_t channel) { return value ? value->scales.at(channel) : 1; }
float shift_of(const ScaledValue* value, std::size_t channel) {
  return value && !value->shifts.empty() ? value->shifts.at(channel) : 0;
}

void expect_channels(const ScaledValue* value, std::int64_t channels) {
  if (value && std::ssize(value->scales) != channels)
    fail_input("\"{}\" has {} channels, but {} scales", value->name, channels, value->scales.size());
}

/// Calls `visit(output channel, input channel, begin, end)` for the taps of each pair of channels.
template <class Visit>
void for_each_filter(const qdq::Layer& layer, Visit visit) {
  const Shape& shape = layer.weight().shape();
  const std::int64_t taps = element_count(shape, 2, shape.size()), per_group = shape[0] / layer.groups();
  for (std::int64_t outer = 0, begin = 0; outer < shape[0]; ++outer) {
    const std::int64_t first_inner = outer / per_group * shape[1];
    for (std::int64_t inner = first_inner; inner < first_inner + shape[1]; ++inner, begin += taps) {
      if (layer.layout.axis == 0) {
        visit(outer, inner, begin, begin + taps);
      } else {
        visit(inner, outer, begin, begin + taps);
      }
    }
  }
}

class Rescaler {
 public:
  Rescaler(ir::Model& model, std::span<const ScaledValue> values) : model_(model) {
    for (const ScaledValue& scaled : values) {
      const ir::Value* value = model.find_value(scaled.name);
      if (!value || value->constant() || (scaled.native && !value->producer()))
        fail_input("the model computes no value named \"{}\"", scaled.name);
      scaled_[value] = &scaled;
      order_.push_back(value);
    }
  }

  Rescaled run() && {
    std::unordered_set<const ir::Node*> done;
    for (const qdq::Layer& layer : qdq::find_layers(model_.graph())) {
      done.insert({layer.node, layer.output().producer()});
      if (taken(*layer.node, 0) || given(&layer.output())) rescale_layer(layer);
    }
    for (const ir::Value* value : order_) {
      if (given(value) && !done.contains(value->producer())) rescale_constants(*value->producer());
    }
    // Before any output is renamed, since a node without a name goes by its output's.
    std::vector<std::vector<ir::Use>> absorbers;
    for (const ir::Value* value : order_) {
      std::ranges::copy_if(value->uses(), std::back_inserter(absorbers.emplace_back()),
                           [&](const ir::Use& use) { return taken(*use.node, use.index) != nullptr; });
    }
    for (std::size_t i = 0; i < order_.size(); ++i) add_boundary(*order_[i], absorbers[i]);
    model_.compact();
    return std::move(result_);
  }

 private:
  const ScaledValue* find(const ir::Value* value) const {
    const auto found = scaled_.find(value);
    return found == scaled_.end() ? nullptr : found->second;
  }

  /// Null unless the node takes that input in its scaled form.
  const ScaledValue* taken(const ir::Node& node, std::size_t index) const {
    const ScaledValue* scaled = find(node.input(index));
    return scaled && scaled->absorbers.contains(node.display_name()) ? scaled : nullptr;
  }

  /// Null unless its producer gives the value in its scaled form.
  const ScaledValue* given(const ir::Value* value) const {
    return find(value) && find(value)->native ? find(value) : nullptr;
  }

  void replace_constant(const ir::Node& node, std::size_t index, Tensor constant) {
    const ir::Value* old = node.input(index);
    if (old && old->uses().size() == 1 && !old->is_graph_output())
      return model_.make_constant(*old, std::move(constant));
    model_.set_input(node, index,
                     model_.add_constant(old ? old->name() : node.input(1)->name() + "_bias", std::move(constant)));
  }

  void rescale_layer(const qdq::Layer& layer) {
    const ScaledValue *input = taken(*layer.node, 0), *output = given(&layer.output());
    expect_channels(input, layer.input_channels());
    expect_channels(output, layer.layout.channels);
    if (!layer.has_plain_channels()) fail_input("{} cannot be rescaled", layer.node->label());
    Tensor weight = layer.weight().clone();
    const std::span<float> weights = weight.values<float>();
    std::vector<double> bias =
        layer.bias ? to_vector<double>(*layer.bias_values()) : std::vector<double>(layer.layout.channels);
    for_each_filter(layer, [&](std::int64_t to, std::int64_t from, std::int64_t begin, std::int64_t end) {
      const float factor = scale_of(input, from) / scale_of(output, to), shift = shift_of(input, from);
      for (std::int64_t i = begin; i < end; ++i) {
        bias[to] += static_cast<double>(weights[i]) * shift;
        weights[i] *= factor;
      }
    });
    replace_constant(*layer.node, 1, stored_like(layer.weight(), std::move(weight)));
    if (!layer.bias && (!input || input->shifts.empty()) && (!output || output->shifts.empty())) return;
    if (!layer.can_have_bias()) fail_input("{} has no bias to take up a shift", layer.node->label());
    for (std::size_t channel = 0; channel < bias.size(); ++channel)
      bias[channel] = (bias[channel] - shift_of(output, channel)) / scale_of(output, channel);
    const auto [reader, index] = layer.bias.value_or(ir::Use{layer.node, 2});
    replace_constant(*reader, index, converted(vector_tensor(bias), ElementType::float32));
  }

  /// For a norm, a Mul that is a source, and an Add or Sub of a constant. Other nodes have nothing to change.
  void rescale_constants(const ir::Node& node) {
    const ScaledValue* output = given(node.output());
    const auto change = [&](std::size_t index, bool is_added) {
      const Tensor* constant = ir::float_constant(node, index);
      if (!constant) return;
      expect_channels(output, static_cast<std::int64_t>(constant->size()));
      Tensor changed = constant->clone();
      std::size_t channel = 0;
      for (float& value : changed.values<float>()) {
        value = (value - (is_added ? shift_of(output, channel) : 0)) / scale_of(output, channel);
        ++channel;
      }
      replace_constant(node, index, std::move(changed));
    };
    if (node.op().ends_with("Normalization")) {
      change(1, false);
      change(2, true);
    } else if (node.is("Add") || node.is("Sub") || (node.is("Mul") && !taken(node, 0) && !taken(node, 1))) {
      change(0, !node.is("Mul"));
      change(1, !node.is("Mul"));
    }
  }

  /// A merged decoder reads the encoder's results in its first step only, and the others must not pay for them.
  static const ir::Node* first_reader_in_subgraph(const ir::Value& from, const ir::Value& to) {
    if (to.uses().empty() || to.is_graph_output()) return nullptr;
    const ir::Graph& graph = to.uses()[0].node->graph();
    const auto is_inside = [&](const ir::Use& use) { return &use.node->graph() == &graph; };
    if (ir::is_defined_in(from, graph) || !std::ranges::all_of(to.uses(), is_inside)) return nullptr;
    return &*std::ranges::find_if(graph.nodes(),
                                  [&](const ir::Node& node) { return std::ranges::count(node.inputs(), &to) > 0; });
  }

  /// Appends `to = op(from, numbers)`, with the numbers along the channels.
  void add_node(const char* op, const ir::Value& from, const ir::Value& to, const ScaledValue& scaled,
                const std::vector<float>& numbers) {
    Shape shape(scaled.trailing_axes + 1, 1);
    shape[0] = std::ssize(numbers);
    const ir::Value* constant = model_.add_constant(scaled.name + "_equalizer", Tensor::of(shape, numbers));
    const ir::NodeSpec spec{.op = op, .inputs = {&from, constant}, .outputs = {&to}, .name = constant->name()};
    if (const ir::Node* reader = scaled.native ? nullptr : first_reader_in_subgraph(from, to)) {
      model_.insert_before(*reader, spec);
    } else {
      model_.insert_after_definition(from, spec);
    }
    result_.new_nodes.push_back(constant->name());
  }

  void add_boundary(const ir::Value& value, const std::vector<ir::Use>& absorbers) {
    const ScaledValue& scaled = *find(&value);
    if (!scaled.needs_new_node) {
      result_.values.insert(result_.scaled_forms[value.name()] = value.name());
      return;
    }
    const ir::Value* equalized = model_.add_value(value.name() + "_equalized", value.type);
    result_.values.insert(result_.scaled_forms[value.name()] = equalized->name());
    result_.origins[equalized->name()] = value.name();
    for (const auto [node, index] : absorbers) model_.set_input(*node, index, equalized);
    if (!scaled.native) {
      std::vector<float> reciprocals = scaled.scales;
      for (float& scale : reciprocals) scale = 1 / scale;
      return add_node("Mul", value, *equalized, scaled, reciprocals);
    }
    model_.set_output(*value.producer(), 0, equalized);
    const ir::Value* unshifted =
        scaled.shifts.empty() ? &value : model_.add_value(value.name() + "_centred", value.type);
    if (unshifted != &value) result_.origins[unshifted->name()] = value.name();
    add_node("Mul", *equalized, *unshifted, scaled, scaled.scales);
    if (!scaled.shifts.empty()) add_node("Add", *unshifted, value, scaled, scaled.shifts);
  }

  ir::Model& model_;
  std::unordered_map<const ir::Value*, const ScaledValue*> scaled_;
  ir::Values order_;
  Rescaled result_;
};

}  // namespace

Rescaled rescale(ir::Model& model, std::span<const ScaledValue> values) { return Rescaler(model, values).run(); }

}  // namespace qfuse::calibrate
