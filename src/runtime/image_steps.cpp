#include "runtime/image_steps.h"

#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/known_shapes.h"
#include "ir/op_traits.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/integer_groups.h"
#include "runtime/lowering.h"
#include "runtime/ops/folded_windows.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Whether a ConvTranspose's output_shape, if any, is known to be `side` times its input's.
bool asks_for_whole_output(const ir::Node& node, std::int64_t side) {
  const Shape wanted = node.attribute("output_shape", Shape{});
  const auto& image = node.input(0)->type.shape;
  if (wanted.empty()) return true;
  if (!image || image->size() != 4 || wanted.size() < 2) return false;
  return std::ranges::equal(
      std::span(*image).last(2), std::span(wanted).last(2),
      [&](const ir::Dim& dim, std::int64_t length) { return length % side == 0 && dim.size == length / side; });
}

bool only_rearranges(const ir::Node& node) {
  return has_trait(node, ir::kReshapes | ir::kTransposes | ir::kSelects) && node.outputs().size() == 1 &&
         node.input(0) && std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](const ir::Value* input) {
           return !input || input->constant();
         });
}

/// The channel of an `image` that each channel of the nodes' result is, if that is all that they do. The last is first.
std::optional<Shape> picked_channels(std::span<const ir::Node* const> nodes, const Shape& image) {
  Tensor places(ElementType::int32, image);
  std::iota(places.values<std::int32_t>().begin(), places.values<std::int32_t>().end(), 0);
  try {
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      std::vector<const Tensor*> inputs{&places};
      for (std::size_t i = 1; i < (*node)->inputs().size(); ++i) inputs.push_back((*node)->constant_input(i));
      places = evaluate(**node, inputs)[0];
    }
  } catch (const Error&) {
    return std::nullopt;  // left for the executor to report
  }
  if (places.rank() != 4 || places.shape() != Shape{image[0], places.shape()[1], image[2], image[3]})
    return std::nullopt;
  const std::int64_t pixels = image[2] * image[3];
  const std::span<const std::int32_t> found = places.values<std::int32_t>();
  Shape channels(places.shape()[1]);
  for (std::int64_t plane = 0; plane < image[0] * std::ssize(channels); ++plane) {
    const std::int64_t sample = plane / std::ssize(channels);
    std::int64_t& channel = channels[plane % std::ssize(channels)];
    if (sample == 0) channel = found[plane * pixels] / pixels % image[1];
    for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
      if (found[plane * pixels + pixel] != (sample * image[1] + channel) * pixels + pixel) return std::nullopt;
    }
  }
  return channels;
}

}  // namespace

ir::Outcome tile_conv_transpose(const ir::Node& node) {
  if (!node.is("ConvTranspose")) return ir::no_match;
  const ir::Node* dequantize = qdq::dequantize_of(node.input(1));
  std::optional<QuantParams> params = dequantize ? qdq::constant_params(*dequantize) : std::nullopt;
  const Tensor* weight = params ? dequantize->constant_input(0) : node.constant_input(1);
  if (!weight || weight->rank() != 4 || weight->size() == 0 || bits_of(weight->type()) < 8) return ir::no_match;
  const Shape& shape = weight->shape();
  const std::int64_t side = shape[2], taps = side * side;
  const Shape square{side, side};
  const auto is_all = [&](const char* name, std::size_t count, std::int64_t value) {
    return node.attribute(name, Shape(count, value)) == Shape(count, value);
  };
  const bool tiles = shape[3] == side && node.attribute("strides", Shape{1, 1}) == square &&
                     is_all("kernel_shape", 2, side) && is_all("dilations", 2, 1) && is_all("pads", 4, 0) &&
                     is_all("output_padding", 2, 0) && asks_for_whole_output(node, side);
  if (!tiles || node.integer("group", 1) != 1) return ir::no_match;
  if (params && !params->per_tensor() && (resolve_axis(params->axis, 4) != 1 || std::ssize(params->scales) != shape[1]))
    return ir::Declined{"the weight's scales do not follow its output channels"};
  const std::optional<Tensor> bias = node.input(2) ? real_constant(*node.input(2)) : std::nullopt;
  if (node.input(2) && (!bias || bias->type() != ElementType::float32 || bias->shape() != Shape{shape[1]}))
    return ir::Declined{"its bias is no constant vector of float32"};

  ir::Patch patch;
  const ir::Value* filter = patch.constant(
      node.input(1)->name(), transposed(*weight, {2, 3, 1, 0}).reshaped({taps * shape[1], shape[0], 1, 1}));
  if (params) {
    if (!params->per_tensor()) {
      params->scales = folded_channels<float>(params->scales, shape[1], taps);
      params->zero_points = folded_channels<std::int32_t>(params->zero_points, shape[1], taps);
    }
    filter = patch.compute(filter->name(), {.op = "DequantizeLinear",
                                            .inputs = {filter, patch.constant("scale", scale_tensor(*params)),
                                                       patch.constant("zero_point", zero_point_tensor(*params))},
                                            .attributes = {{"axis", std::int64_t{0}}}});
  }
  ir::NodeSpec conv{"Conv", {node.input(0), filter}, {}, {{"kernel_shape", Shape{1, 1}}}, "", node.name()};
  if (bias)
    conv.inputs.push_back(
        patch.constant("bias", vector_tensor(folded_channels(bias->values<float>(), shape[1], taps))));
  const ir::Value* tiled = patch.compute(node.output()->name(), std::move(conv), {node.output()->type.element});
  patch.add({"DepthToSpace", {tiled}, node.outputs(), {{"blocksize", side}}});
  return patch;
}

ir::Outcome compute_before_moving(const ir::Node& node) {
  const ir::Node* move = node.input(0) && node.input(0)->sole_consumer() ? node.input(0)->producer() : nullptr;
  if (!move || move->outputs().size() != 1 || !node.output()) return ir::no_match;
  const bool rounds_bytes = qdq::is_quantize(node) && qdq::activation_params(&node);
  // Before an op that selects, there would be more to round.
  const bool keeps_all =
      move->is("Concat") || (has_role(*move, qdq::Role::movement) && !has_trait(*move, ir::kSelects));
  if (!(rounds_bytes && keeps_all) && !(move->is("DepthToSpace") && is_pointwise(node))) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec moved = move->spec();
  for (const ir::Value*& input : std::span(moved.inputs).first(move->is("Concat") ? moved.inputs.size() : 1)) {
    ir::NodeSpec early = node.spec();
    early.inputs[0] = input;
    input = patch.compute(input->name(), std::move(early), {node.output()->type.element, input->type.shape});
  }
  moved.outputs = node.outputs();
  patch.add(std::move(moved));
  return patch;
}

ir::Outcome gather_shuffled_channels(const ir::Node& last) {
  constexpr std::size_t kMostNodes = 6;
  constexpr std::int64_t kMostElements = std::int64_t{1} << 22;
  const Shape result =
      only_rearranges(last) && last.output() ? ir::static_shape(*last.output()).value_or(Shape{}) : Shape{};
  if (result.size() != 4) return ir::no_match;
  std::vector<const ir::Node*> nodes{&last};
  for (; nodes.size() <= kMostNodes; nodes.push_back(nodes.back()->input(0)->producer())) {
    const ir::Value& source = *nodes.back()->input(0);
    const Shape image = ir::static_shape(source).value_or(Shape{});
    if (image.size() == 4 && image == Shape{result[0], image[1], result[2], result[3]}) {
      const bool suits = nodes.size() > 1 && std::ranges::min(image) > 0 && std::ranges::max(image) < (1 << 15) &&
                         image[0] * image[1] * image[2] * image[3] <= kMostElements;
      const std::optional<Shape> channels = suits ? picked_channels(nodes, image) : std::nullopt;
      if (!channels) break;
      ir::Patch patch;
      patch.add({.op = "Gather",
                 .inputs = {&source, patch.constant("channels", vector_tensor(*channels))},
                 .outputs = last.outputs(),
                 .attributes = {{"axis", std::int64_t{1}}},
                 .name = last.name()});
      return patch;
    }
    if (!source.producer() || !only_rearranges(*source.producer())) break;
  }
  return ir::no_match;
}

ir::Outcome repeat_depthwise_inputs(const ir::Node& conv) {
  const bool has_scales = conv.is("QLinearConv") || conv.is("ScaledConv", kPrivate);
  const Tensor* weight = has_scales || conv.is("Conv") ? conv.constant_input(has_scales ? 3 : 1) : nullptr;
  if (!weight || weight->rank() < 3 || weight->shape()[1] != 1 || conv.integer(kChannelsLast, 0) == 0)
    return ir::no_match;
  // With more outputs than this, a group fills the vectors of the dense tile.
  constexpr std::int64_t kMostRepeats = 8;
  const std::int64_t groups = conv.integer("group", 1), outputs = weight->shape()[0];
  if (groups < 2 || outputs <= groups || outputs % groups != 0 || outputs / groups > kMostRepeats) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec spec = conv.spec();
  spec.inputs[0] = patch.compute(conv.input(0)->name(), {.op = "RepeatChannels",
                                                         .inputs = {conv.input(0)},
                                                         .attributes = {{"repeats", outputs / groups}},
                                                         .domain = kPrivate});
  spec.attributes["group"] = outputs;
  patch.add(std::move(spec));
  return patch;
}

}  // namespace qfuse::runtime
