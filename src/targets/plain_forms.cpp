#include "targets/plain_forms.h"

#include "core/shape.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::targets {
namespace {

constexpr std::int64_t kEnd = INT32_MAX;

ir::Outcome sliced_pool(const ir::Node& pool) {
  const Shape taps = pool.attribute("kernel_shape", Shape{}), ones(taps.size(), 1);
  const Shape strides = pool.attribute("strides", ones), dilations = pool.attribute("dilations", ones);
  const Shape pads = pool.attribute("pads", Shape(2 * taps.size()));
  const bool averages = pool.is("AveragePool"), is_padded = std::ranges::count(pads, 0) < std::ssize(pads);
  if (taps.empty() || strides.size() != taps.size() || dilations.size() != taps.size() ||
      pads.size() != 2 * taps.size() || ir::is_used(pool.output(1)) || pool.integer("ceil_mode", 0) != 0 ||
      pool.attribute<std::string>("auto_pad", "").starts_with("SAME") || (is_padded && is_dilated(pool)) ||
      pool.input(0)->type.element != ElementType::float32)
    return ir::no_match;
  Steps steps(pool);
  const ir::Value* value = pool.input(0);
  for (std::size_t index = 0; index < taps.size(); ++index) {
    const auto axis = static_cast<std::int64_t>(index) + 2;
    // A window that reaches into the padding holds the edge too, so copies of that change no maximum.
    if (const std::int64_t before = pads[index], after = pads[index + taps.size()]; before > 0 || after > 0) {
      ir::Values parts(std::max<std::int64_t>(before, 0), steps.slice(value, axis, 0, 1));
      parts.push_back(value);
      parts.insert(parts.end(), std::max<std::int64_t>(after, 0), steps.slice(value, axis, -1, kEnd));
      value = steps.add("Concat", parts, {{"axis", axis}});
    }
    const ir::Value* result = nullptr;
    for (std::int64_t tap = 0; tap < taps[index]; ++tap) {
      const std::int64_t behind = (taps[index] - 1 - tap) * dilations[index];
      const ir::Value* part =
          steps.slice(value, axis, tap * dilations[index], behind > 0 ? -behind : kEnd, strides[index]);
      result = result ? steps.add(averages ? "Add" : "Max", {result, part}) : part;
    }
    if (!result) return ir::no_match;
    value = result;
  }
  if (averages) steps.add("Div", {value, steps.constant(scalar_tensor(static_cast<float>(element_count(taps))))});
  return std::move(steps).finish();
}

}  // namespace

const ir::Value* Steps::add(const char* op, ir::Values inputs, ir::Attributes attributes) {
  const ir::Value* result = patch_.value(text("{}_{}", node_.output()->name(), op), {node_.input(0)->type.element});
  steps_.push_back({.op = op, .inputs = std::move(inputs), .outputs = {result}, .attributes = std::move(attributes)});
  return result;
}

const ir::Value* Steps::constant(Tensor tensor) {
  return patch_.constant(node_.output()->name() + "_operand", std::move(tensor));
}

const ir::Value* Steps::slice(const ir::Value* value, std::int64_t axis, std::int64_t begin, std::int64_t end,
                              std::int64_t step) {
  return add("Slice", {value, list({begin}), list({end}), list({axis}), list({step})});
}

void Steps::stands_for_node() {
  if (!std::exchange(named_, true)) steps_.back().name = node_.name();
}

ir::Patch Steps::finish() && {
  stands_for_node();
  steps_.back().outputs = {node_.output()};
  for (ir::NodeSpec& step : steps_) patch_.add(std::move(step));
  return std::move(patch_);
}

const ir::Value* barrier(const ir::Value* value, ir::Patch& patch) {
  return patch.compute(value->name(), {.op = "Max", .inputs = {value, value}}, value->type);
}

bool is_barrier(const ir::Node* node) {
  if (!node || !node->is("Max") || node->inputs().size() != 2) return false;
  // ONNX Runtime gives each reader a DQ of its own.
  const auto source = [](const ir::Value* value) {
    return qdq::dequantize_of(value) ? value->producer()->input(0) : value;
  };
  return source(node->input(0)) == source(node->input(1));
}

bool is_dilated(const ir::Node& node) {
  return std::ranges::any_of(node.attribute("dilations", Shape{}), [](std::int64_t step) { return step != 1; });
}

ir::Outcome unwrap_pad(const ir::Node& pad) {
  if (!pad.is("Pad") || pad.attribute<std::string>("mode", "") != "wrap" || !pad.constant_input(1) || pad.input(3))
    return ir::no_match;
  const Shape pads = to_vector<std::int64_t>(*pad.constant_input(1));
  const auto& shape = pad.input(0)->type.shape;
  const auto rank = std::ssize(pads) / 2;
  Steps steps(pad);
  const ir::Value* value = pad.input(0);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t before = pads[axis], after = pads[axis + rank];
    const std::int64_t length = shape && axis < std::ssize(*shape) ? (*shape)[axis].size.value_or(-1) : -1;
    if (before == 0 && after == 0) continue;
    if (std::min(before, after) < 0 || (length >= 0 && std::max(before, after) > length))
      return ir::Declined{"it crops, or wraps around more than once"};
    ir::Values parts{value};
    if (before > 0) parts.insert(parts.begin(), steps.slice(value, axis, -before, kEnd));
    if (after > 0) parts.push_back(steps.slice(value, axis, 0, after));
    value = steps.add("Concat", parts, {{"axis", axis}});
  }
  return value == pad.input(0) ? ir::bypass(pad) : std::move(steps).finish();
}

ir::Outcome slice_dilated_pool(const ir::Node& pool) {
  return ir::is_any_of(pool, {"MaxPool", "AveragePool"}) && is_dilated(pool) ? sliced_pool(pool) : ir::no_match;
}

ir::Outcome slice_deep_pool(const ir::Node& pool) {
  return pool.is("MaxPool") && pool.attribute("kernel_shape", Shape{}).size() > 2 ? sliced_pool(pool) : ir::no_match;
}

ir::Outcome spread_taps(const ir::Node& layer) {
  const Tensor* weight = is_dilated(layer) ? ir::float_constant(layer, 1) : nullptr;
  const Shape dilations = layer.attribute("dilations", Shape{});
  if (!weight || weight->rank() != dilations.size() + 2 || weight->size() == 0 || std::ranges::min(dilations) < 1)
    return ir::no_match;
  Shape shape = weight->shape();
  for (std::size_t axis = 2; axis < shape.size(); ++axis) shape[axis] = (shape[axis] - 1) * dilations[axis - 2] + 1;
  std::vector<float> spread(element_count(shape));
  for (std::size_t index = 0; index < weight->size(); ++index) {
    std::size_t rest = index, place = 0, stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis], rest /= weight->shape()[axis])
      place += rest % weight->shape()[axis] * (axis < 2 ? 1 : dilations[axis - 2]) * stride;
    spread[place] = weight->values<float>()[index];
  }
  ir::Patch patch;
  ir::NodeSpec spec = layer.spec();
  spec.inputs[1] = patch.constant(layer.input(1)->name(), Tensor::of(shape, spread));
  spec.attributes.erase("dilations");
  spec.attributes.erase("kernel_shape");
  patch.add(std::move(spec));
  return patch;
}

ir::Outcome sort_top_k(const ir::Node& top) {
  if (!top.is("TopK") || top.integer("sorted", 1) != 0) return ir::no_match;
  ir::NodeSpec spec = top.spec();
  spec.attributes.erase("sorted");
  return ir::replacement_node(std::move(spec));
}

}  // namespace qfuse::targets
