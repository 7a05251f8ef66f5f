#include "calibrate/equalize/channel_map.h"

#include <numeric>

#include "core/disjoint_sets.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/relevance.h"

namespace qfuse::calibrate {
namespace {

/// The length of the channel axis, where it is fixed, or else 0.
std::int64_t static_channels(const ir::Value& value, std::size_t trailing_axes) {
  if (value.rank().value_or(0) <= trailing_axes || !value.type.shape) return 0;
  return (*value.type.shape)[value.type.shape->size() - 1 - trailing_axes].size.value_or(0);
}

bool is_padded(const ir::Node& conv) {
  const std::string mode = conv.attribute<std::string>("auto_pad", "NOTSET");
  return mode.starts_with("SAME") ||
         std::ranges::any_of(conv.attribute("pads", Shape{}), [](std::int64_t pad) { return pad != 0; });
}

class Mapper {
 public:
  Mapper(const ir::Graph& graph, const qdq::Placement& placement, const std::set<std::string>& kept, bool equal_factors)
      : placement_(placement), kept_(kept), near_outputs_(qdq::values_near_outputs(graph)) {
    for (const qdq::Layer& layer : placement.layers) {
      if (!layer.has_plain_channels() || (layer.shares_weight() && !equal_factors) || layer.input().constant())
        continue;
      layers_[layer.node] = &layer;
      if (layer.bias && layer.bias->node != layer.node) bias_adds_.insert(layer.bias->node);
    }
    for (const qdq::Quantizer& quantizer : placement.quantizers) {
      if (quantizer.readers != qdq::Quantizer::Readers::integer_nodes) rounded_at_source_.insert(quantizer.value);
    }
    ir::for_each_node(graph, [&](const ir::Node& node) { visit(node); });
  }

  ChannelMap finish() && {
    map_.frozen.resize(sets_.size());
    for (MappedValue& mapped : map_.values) {
      for (std::size_t& factor : mapped.factors) factor = sets_.find(factor);
      if (!settle_boundary(mapped)) {
        for (const std::size_t factor : mapped.factors) map_.frozen[factor] = true;
      }
      mapped.shiftable = mapped.shiftable && qdq::relevant_range(*mapped.value) == qdq::kAllReals &&
                         std::ranges::all_of(mapped.absorbers, [&](const ir::Node* absorber) {
                           const auto layer = layers_.find(absorber);
                           return layer != layers_.end() && layer->second->can_have_bias() &&
                                  !absorber->is("ConvTranspose") && !is_padded(*absorber);
                         });
    }
    return std::move(map_);
  }

 private:
  bool on_integers(const ir::Node* node) const { return placement_.integer_nodes.contains(node); }

  MappedValue* find(const ir::Value* value) { return const_cast<MappedValue*>(map_.find(value)); }

  MappedValue& add(const ir::Value* value, std::size_t trailing_axes, std::vector<std::size_t> factors) {
    map_.index_of[value] = map_.values.size();
    return map_.values.emplace_back(MappedValue{value, trailing_axes, std::move(factors)});
  }

  MappedValue& add_source(const ir::Value* value, std::size_t trailing_axes, std::int64_t channels) {
    std::vector<std::size_t> factors(channels);
    std::iota(factors.begin(), factors.end(), sets_.add(factors.size()));
    return add(value, trailing_axes, std::move(factors));
  }

  void visit(const ir::Node& node) {
    if (bias_adds_.contains(&node) || !node.output() || node.output()->type.element != ElementType::float32) return;
    if (const auto layer = layers_.find(&node); layer != layers_.end()) return visit_layer(*layer->second);
    if (pass_through(node)) return;
    const MappedValue* input = find(node.input(0));
    if (node.is("HardSwish") && input && on_integers(&node)) {
      const std::size_t trailing_axes = input->trailing_axes;
      add_source(node.output(), trailing_axes, std::ssize(input->factors)).native = false;
    } else {
      find_affine_source(node);
    }
  }

  void visit_layer(const qdq::Layer& layer) {
    const ir::Value* input = &layer.input();
    const std::size_t trailing_axes = layer.trailing_axes();
    if (!find(input) && !rounded_at_source_.contains(input) && !qdq::dequantize_of(input))
      add_source(input, trailing_axes, layer.input_channels()).native = false;
    MappedValue* mapped = find(input);
    if (mapped && mapped->trailing_axes == trailing_axes && std::ssize(mapped->factors) == layer.input_channels())
      mapped->absorbers.insert(layer.node);
    add_source(&layer.output(), trailing_axes, layer.layout.channels).shiftable = layer.can_have_bias();
  }

  /// A norm, or a Mul by a vector, whose constants can take up the factors.
  void find_affine_source(const ir::Node& node) {
    const std::size_t index = node.is("Mul") && node.constant_input(0) ? 0 : 1;
    const Tensor* scale = ir::float_constant(node, index);
    if (!scale || scale->size() < 2 || scale->rank() == 0 || on_integers(&node)) return;
    const auto channels = static_cast<std::int64_t>(scale->size());
    const std::size_t rank = node.output()->rank().value_or(0);
    if (node.is("BatchNormalization") && rank >= 2 && ir::float_constant(node, 2) && node.outputs().size() == 1) {
      add_source(node.output(), rank - 2, channels).shiftable = true;
    } else if (has_trait(node, ir::kNormalizesRows) && scale->rank() == 1) {
      const Tensor* bias = ir::float_constant(node, 2);
      if (!node.input(2) || (bias && bias->shape() == scale->shape()))
        add_source(node.output(), 0, channels).shiftable = bias != nullptr;
    } else if (node.is("Mul") && scale->shape().back() == channels) {
      add_source(node.output(), 0, channels);
    } else if (node.is("Mul") && rank > 2 && ir::per_channel_values(*scale, rank, rank - 2, channels)) {
      add_source(node.output(), rank - 2, channels);
    }
  }

  /// A float node passes on only what nothing else reads. That keeps the new nodes out of patterns such as Gelu,
  /// which runtimes fuse.
  MappedValue* passable(const ir::Node& node, std::size_t index) {
    MappedValue* mapped = find(node.input(index));
    if (!mapped || mapped->factors.size() < 2) return nullptr;
    return on_integers(&node) || (mapped->native && mapped->value->sole_consumer()) ? mapped : nullptr;
  }

  MappedValue& pass(const ir::Node& node, MappedValue& input, std::size_t trailing_axes) {
    input.absorbers.insert(&node);
    return add(node.output(), trailing_axes, input.factors);
  }

  bool pass_through(const ir::Node& node) {
    if (node.output(1)) return false;
    if (is_any_of(node, {"Add", "Sub", "Mul", "Div"})) return pass_arithmetic(node);
    if (node.is("Concat")) return on_integers(&node) && pass_concat(node);
    MappedValue* input = passable(node, 0);
    if (!input) return false;
    const std::size_t trailing_axes = input->trailing_axes;
    const std::optional<Range> bounds = ir::clamp_bounds(node);
    if (bounds && bounds->min == 0 && bounds->max > 0) {
      MappedValue& output = pass(node, *input, trailing_axes);
      if (std::isfinite(bounds->max)) output.ceiling = bounds->max;
    } else if (node.is("LeakyRelu") || node.is("Identity") || (node.is("PRelu") && node.constant_input(1)) ||
               (trailing_axes > 0 && keeps_image_channels(node, *input))) {
      pass(node, *input, trailing_axes);
    } else if (has_trait(node, ir::kReshapes) && flattens_pooled(node, *input)) {
      pass(node, *input, 0);
    } else {
      return false;
    }
    return true;
  }

  static bool keeps_image_channels(const ir::Node& node, const MappedValue& input) {
    if (is_any_of(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"})) return true;
    if (node.is("Resize")) {
      // Sizes that are computed at run time hide the channels, but no real model resizes those.
      const std::int64_t channels = static_channels(*node.output(), input.trailing_axes);
      return (channels == 0 || channels == std::ssize(input.factors)) &&
             node.attribute("extrapolation_value", 0.0F) == 0;
    }
    const Tensor *pads = node.is("Pad") && !node.input(3) ? node.constant_input(1) : nullptr,
                 *fill = node.constant_input(2);
    const std::size_t rank = input.trailing_axes + 2;
    return pads && pads->size() == 2 * rank && pads->values<std::int64_t>()[1] == 0 &&
           pads->values<std::int64_t>()[rank + 1] == 0 &&
           (!node.input(2) || (fill && fill->size() == 1 && fill->values<float>()[0] == 0));
  }

  /// [batch, channels, 1, 1] -> [batch, channels]
  static bool flattens_pooled(const ir::Node& node, const MappedValue& input) {
    if (input.trailing_axes == 0 || node.output()->rank() != 2) return false;
    for (std::size_t axis = 0; axis < input.trailing_axes; ++axis) {
      if (static_channels(*input.value, axis) != 1) return false;
    }
    return static_channels(*node.output(), 0) == std::ssize(input.factors) ||
           (node.is("Flatten") && node.integer("axis", 1) == 1);
  }

  bool pass_arithmetic(const ir::Node& node) {
    const bool adds = node.is("Add") || node.is("Sub");
    for (const std::size_t index : {0, 1}) {
      MappedValue* input = node.is("Div") && index == 1 ? nullptr : passable(node, index);
      const ir::Value* other = node.input(1 - index);
      if (!input || other == input->value) continue;
      const std::size_t trailing_axes = input->trailing_axes;
      if (trailing_axes > 0 && other->rank().value_or(SIZE_MAX) > trailing_axes + 2) continue;
      const auto channels = std::ssize(input->factors);
      if (adds && other->constant()) {
        // A single number would have to become a vector, inside what may be a fused pattern.
        if (other->constant()->size() == 1 ||
            !ir::per_channel_values(*other->constant(), other->constant()->rank(), trailing_axes, channels))
          continue;
      } else if (adds && !join(node, *input, passable(node, 1 - index))) {
        continue;
      }
      pass(node, *input, trailing_axes).shiftable = node.is("Add") && other->constant() && !on_integers(&node);
      return true;
    }
    return false;
  }

  bool join(const ir::Node& node, const MappedValue& first, MappedValue* second) {
    if (!second || second->trailing_axes != first.trailing_axes || second->factors.size() != first.factors.size())
      return false;
    for (std::size_t channel = 0; channel < first.factors.size(); ++channel)
      sets_.join(first.factors[channel], second->factors[channel]);
    second->absorbers.insert(&node);
    return true;
  }

  bool pass_concat(const ir::Node& node) {
    const MappedValue* first = find(node.input(0));
    if (!first) return false;
    const std::size_t trailing_axes = first->trailing_axes;
    const std::int64_t axis = node.integer("axis", 0);
    const auto rank =
        static_cast<std::int64_t>(trailing_axes > 0 ? trailing_axes + 2 : node.output()->rank().value_or(0));
    const auto fits = [&](const ir::Value* input) {
      return find(input) && find(input)->trailing_axes == trailing_axes;
    };
    if ((axis < 0 ? -1 - axis : rank - 1 - axis) != static_cast<std::int64_t>(trailing_axes) ||
        !std::ranges::all_of(node.inputs(), fits))
      return false;
    std::vector<std::size_t> factors;
    for (const ir::Value* input : node.inputs()) {
      find(input)->absorbers.insert(&node);
      std::ranges::copy(find(input)->factors, std::back_inserter(factors));
    }
    add(node.output(), trailing_axes, std::move(factors));
    return true;
  }

  /// False if the value cannot be scaled at all. Before an op that only moves integers, a new node would add a
  /// rounding.
  bool settle_boundary(MappedValue& mapped) const {
    const ir::Value& value = *mapped.value;
    const auto group = placement_.group_of.find(&value);
    if (group != placement_.group_of.end() && placement_.groups[group->second].existing) return false;
    if (value.is_graph_output() || kept_.contains(value.name())) return false;
    mapped.needs_new_node = !mapped.native;
    mapped.splits_integers = !mapped.native && on_integers(value.producer());
    for (const ir::Use& use : value.uses()) {
      const ir::Node& reader = *use.node;
      if (reader.is("Shape") || reader.is("Size") || mapped.absorbers.contains(&reader)) continue;
      mapped.needs_new_node = true;
      if (qdq::is_quantize(reader)) return false;
      if (!on_integers(&reader)) continue;
      if (!is_any_of(reader, {"Sigmoid", "HardSigmoid", "HardSwish", "Mul", "Add"})) return false;
      mapped.splits_integers = true;
    }
    // A class that no sample showed must keep its room.
    return !mapped.needs_new_node || !mapped.absorbers.empty() || !near_outputs_.contains(&value);
  }

  const qdq::Placement& placement_;
  const std::set<std::string>& kept_;
  std::unordered_set<const ir::Value*> near_outputs_;
  std::unordered_map<const ir::Node*, const qdq::Layer*> layers_;
  std::unordered_set<const ir::Node*> bias_adds_;
  std::unordered_set<const ir::Value*> rounded_at_source_;
  DisjointSets sets_;
  ChannelMap map_;
};

}  // namespace

ScaledValue describe(const MappedValue& mapped, std::vector<float> scales, std::vector<float> shifts) {
  ScaledValue scaled{mapped.value->name(), mapped.trailing_axes, std::move(scales),
                     std::move(shifts),    mapped.native,        mapped.needs_new_node};
  for (const ir::Node* absorber : mapped.absorbers) scaled.absorbers.insert(absorber->display_name());
  return scaled;
}

ChannelMap map_channels(const ir::Graph& graph, const qdq::Placement& placement, const std::set<std::string>& kept,
                        bool equal_factors) {
  return Mapper(graph, placement, kept, equal_factors).finish();
}

}  // namespace qfuse::calibrate
