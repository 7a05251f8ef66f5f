#include "qdq/channel_regions.h"

#include <algorithm>
#include <unordered_set>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

/// A constant, or the integers of which a DQ makes one. Null unless a stored zero stands for zero.
const Tensor* stored_numbers(const ir::Value* value) {
  const ir::Node* dequantize = dequantize_of(value);
  if (!dequantize) return value ? value->constant() : nullptr;
  const Tensor* integers = dequantize->constant_input(0);
  const std::optional<QuantParams> params = constant_params(*dequantize);
  if (!integers || !params || bits_of(integers->type()) < 8) return nullptr;
  const bool is_symmetric = std::ranges::count(params->zero_points, 0) == std::ssize(params->zero_points);
  return is_symmetric || integers->size() == 1 ? integers : nullptr;
}

bool keeps_channels_apart(const ir::Node& node) {
  if (is_quantize(node) || is_dequantize(node)) return tensor_params(&node).has_value();
  return node.outputs().size() == 1 &&
         ir::is_any_of(node, {"Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "MaxPool",
                              "AveragePool", "GlobalAveragePool"});
}

class RegionFinder {
 public:
  explicit RegionFinder(const ir::Node& depthwise) : rank_(stored_numbers(depthwise.input(1))->rank()) {
    region_.channels = depthwise.integer("group", 1);
    add(depthwise.output());
    for (std::size_t next = 0; next < region_.values.size(); ++next) visit(*region_.values[next]);
  }

  const ChannelRegion& region() const { return region_; }
  bool is_closed() const { return is_closed_; }

 private:
  void add(const ir::Value* value) {
    if (value && values_.insert(value).second) region_.values.push_back(value);
  }

  void add_constant(const ir::Node& node, std::size_t index, std::size_t axis) {
    const Tensor* tensor = stored_numbers(node.input(index));
    is_closed_ &= tensor && axis < tensor->rank() && tensor->shape()[axis] == region_.channels;
    region_.constants.push_back({{&node, index}, axis});
  }

  void add_filters(const ir::Node& conv) {
    add_constant(conv, 1, 0);
    if (conv.input(2)) add_constant(conv, 2, 0);
  }

  void add_operand(const ir::Node& node, std::size_t index) {
    const Tensor* tensor = stored_numbers(node.input(index));
    if (!tensor) return add(node.input(index));
    if (tensor->size() > 1) add_constant(node, index, tensor->rank() + 1 - rank_);
  }

  void pass_through(const ir::Node& node) {
    if (!nodes_.insert(&node).second) return;
    if (is_depthwise(node)) {
      region_.depthwise.push_back(&node);
      add_filters(node);
    } else if (ir::is_any_of(node, {"Add", "Mul", "Sum"})) {
      for (std::size_t index = 0; index < node.inputs().size(); ++index) add_operand(node, index);
      return add(node.output());
    } else if (!keeps_channels_apart(node)) {
      is_closed_ = false;
      return;
    }
    add(node.input(0));
    add(node.output());
  }

  void visit(const ir::Value& value) {
    const auto mixes = [](const ir::Node& node) { return node.is("Conv") && node.integer("group", 1) == 1; };
    const ir::Node* producer = value.producer();
    is_closed_ &= producer && !value.is_graph_output();
    if (producer) mixes(*producer) ? add_filters(*producer) : pass_through(*producer);
    for (const auto [node, index] : value.uses()) {
      is_closed_ &= index == 0 || ir::is_any_of(*node, {"Add", "Mul", "Sum"});
      mixes(*node) ? add_constant(*node, 1, 1) : pass_through(*node);
    }
  }

  std::size_t rank_;
  ChannelRegion region_;
  bool is_closed_ = true;
  std::unordered_set<const ir::Value*> values_;
  std::unordered_set<const ir::Node*> nodes_;
};

Tensor with_length(const Tensor& tensor, std::size_t axis, std::int64_t length) {
  Shape shape = tensor.shape();
  const std::int64_t runs = element_count(shape, 0, axis), before = std::exchange(shape[axis], length);
  Tensor result(tensor.type(), shape);
  const std::int64_t bytes = static_cast<std::int64_t>(tensor.byte_size()) / runs / before;
  std::fill_n(result.bytes(), result.byte_size(), std::byte{});
  for (std::int64_t run = 0; run < runs; ++run)
    std::copy_n(tensor.bytes() + run * before * bytes, std::min(before, length) * bytes,
                result.bytes() + run * length * bytes);
  return result;
}

const ir::Value* resized(ir::Model& model, const ir::Use& use, std::size_t axis, std::int64_t channels) {
  const ir::Value& old = *use.node->input(use.index);
  const auto add = [&](const ir::Value* like, Tensor tensor) {
    return model.add_constant(like->name(), std::move(tensor));
  };
  if (old.constant()) return add(&old, with_length(*old.constant(), axis, channels));

  ir::NodeSpec spec = old.producer()->spec();
  QuantParams params = constant_params(*old.producer()).value_or(QuantParams{});
  const Tensor integers = with_length(*spec.inputs[0]->constant(), axis, channels);
  spec.inputs[0] = add(spec.inputs[0], integers);
  if (!params.per_tensor() && resolve_axis(params.axis, integers.rank()) == axis) {
    // A bias's scale must still be the input's times the weight's.
    params.scales.resize(channels, float{params.scales.back()});
    params.zero_points.resize(channels);
    spec.inputs[1] = add(spec.inputs[1], scale_tensor(params));
    if (old.producer()->input(2)) spec.inputs[2] = add(spec.inputs[2], zero_point_tensor(params));
  }
  spec.name.clear();
  spec.outputs = {model.add_value(old.name(), {old.type.element})};
  return model.insert_before(*use.node, std::move(spec)).output();
}

}  // namespace

bool is_depthwise(const ir::Node& node) {
  const Tensor* weight = node.is("Conv") ? stored_numbers(node.input(1)) : nullptr;
  const std::int64_t groups = node.integer("group", 1);
  return weight && weight->rank() > 2 && weight->size() > 0 && groups > 1 && weight->shape()[0] == groups &&
         weight->shape()[1] == 1;
}

std::vector<ChannelRegion> find_channel_regions(const ir::Graph& graph) {
  std::vector<ChannelRegion> regions;
  std::unordered_set<const ir::Node*> seen;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    if (seen.contains(&node) || !is_depthwise(node)) return;
    const RegionFinder finder(node);
    seen.insert(finder.region().depthwise.begin(), finder.region().depthwise.end());
    if (finder.is_closed()) regions.push_back(finder.region());
  });
  return regions;
}

void resize_channels(ir::Model& model, const ChannelRegion& region, std::int64_t channels) {
  for (const auto& [use, axis] : region.constants)
    model.set_input(*use.node, use.index, resized(model, use, axis, channels));
  for (const ir::Node* conv : region.depthwise) {
    ir::Attributes attributes = conv->spec().attributes;
    attributes["group"] = channels;
    model.set_attributes(*conv, std::move(attributes));
  }
  for (const ir::Value* value : region.values) {
    ir::Value& changed = model.edit(*value);
    changed.declaration = {};
    if (changed.type.shape && changed.type.shape->size() > 1) (*changed.type.shape)[1] = {channels};
  }
  model.remove_unused();
}

void drop_padded_channels(ir::Model& model) {
  for (const ChannelRegion& region : find_channel_regions(model.graph())) {
    std::int64_t used = 1;
    for (const auto& [use, axis] : region.constants) {
      const Tensor& tensor = *stored_numbers(use.node->input(use.index));
      const std::vector<float> numbers = to_vector<float>(tensor);
      for_each_channel_run(tensor.shape(), axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
        if (std::any_of(numbers.begin() + begin, numbers.begin() + end, std::identity()))
          used = std::max(used, channel + 1);
      });
    }
    if (used < region.channels) resize_channels(model, region, used);
  }
  model.compact();
}

}  // namespace qfuse::qdq
