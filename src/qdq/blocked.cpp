#include "qdq/blocked.h"

#include "core/element_type.h"
#include "core/strided.h"
#include "ir/op_facts.h"
#include "qdq/matrix_product.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

constexpr std::size_t kCodes = 1, kScales = 2, kZeroPoints = 3, kBlockIndices = 4, kBias = 5;

/// Lets the kernel quantize the input to int8 in blocks. ONNX Runtime does the same for a blocked DQ.
constexpr std::int64_t kIntegerAccuracyLevel = 4;

ElementType integer_type(int bits, bool is_signed) {
  if (bits == 4) return is_signed ? ElementType::int4 : ElementType::uint4;
  return is_signed ? ElementType::int8 : ElementType::uint8;
}

/// Visits a matrix in strips of channels, so that both it and its transpose stay in the cache.
template <class Visit>
void for_each_element(std::int64_t channels, std::int64_t length, std::size_t axis, Visit visit) {
  const std::int64_t strip = axis == 0 ? 1 : 64;
  for (std::int64_t first = 0; first < channels; first += strip) {
    for (std::int64_t i = 0; i < length; ++i) {
      for (auto channel = first; channel < std::min(first + strip, channels); ++channel)
        visit(channel, i, axis == 0 ? channel * length + i : i * channels + channel);
    }
  }
}

ir::NodeSpec blocked_dequantize(const std::string& name, const formats::BlockedWeight& weight, ir::Patch& patch) {
  const auto [integers, scales, zero_points] = blocked_operands(weight, 1, std::max(weight.format().bits, 4));
  return {.op = "DequantizeLinear",
          .inputs = {patch.constant(name + "_quantized", integers), patch.constant(name + "_scale", scales),
                     zero_points ? patch.constant(name + "_zero_point", *zero_points) : nullptr},
          .attributes = {{"axis", std::int64_t{0}}, {"block_size", weight.format().block_size}}};
}

ir::NodeSpec packed_product(const ir::Value* input, const std::string& name, const formats::BlockedWeight& weight,
                            ir::Patch& patch) {
  const Tensor* zero_points = weight.zero_points();
  return {.op = "MatMulNBits",
          .inputs = {input, patch.constant(name + "_packed", weight.codes()),
                     patch.constant(name + "_scales", weight.scales()),
                     zero_points ? patch.constant(name + "_zero_points", *zero_points) : nullptr, nullptr, nullptr},
          .attributes = {{"K", weight.depth()},
                         {"N", weight.channels()},
                         {"bits", std::int64_t{weight.format().bits}},
                         {"block_size", weight.format().block_size},
                         {"accuracy_level", kIntegerAccuracyLevel}},
          .domain = ir::kMicrosoft};
}

ir::Patch packed_layer(const ir::Node& layer, const std::string& name, const formats::PartedWeight& parts) {
  ir::Patch patch;
  const ir::Value *input = left_operand(layer, patch), *addend = layer.input(2);
  ir::NodeSpec spec{.op = "Concat", .attributes = {{"axis", std::int64_t{-1}}}};
  if (parts.size() == 1) {
    spec = packed_product(input, name, parts[0], patch);
    if (addend && addend->constant() && addend->constant()->shape() == Shape{parts[0].channels()})
      spec.inputs[kBias] = std::exchange(addend, nullptr);
  } else {
    for (const formats::BlockedWeight& part : parts) {
      ir::ValueType type = layer.output()->type;
      if (type.shape) type.shape->back() = {part.channels()};
      spec.inputs.push_back(patch.compute(name + "_part", packed_product(input, name, part, patch), type));
    }
  }
  spec.name = layer.name();
  spec.extras = layer.spec().extras;
  finish_layer(layer, std::move(spec), addend, patch);
  return patch;
}

/// Why the blocked DQ has no packed form, or null. `axis` is that of the output channels.
const char* packing_obstacle(const ir::Node& dequantize, std::size_t axis) {
  const Tensor *integers = dequantize.constant_input(0), *scales = ir::float_constant(dequantize, 1),
               *zero_points = dequantize.constant_input(2);
  if (!integers || !scales || (dequantize.input(2) && !zero_points) || dequantize.integer("output_dtype", 0) > 1)
    return "its weight and float32 scales are not constant";
  const int bits = bits_of(integers->type());
  if (integers->type() != integer_type(bits, true) && integers->type() != integer_type(bits, false))
    return "its weight does not have 4 or 8 bits";
  if (integers->rank() != 2 || integers->size() == 0) return "its weight is no matrix";
  if (resolve_axis(dequantize.integer("axis", 1), 2) == axis) return "its blocks run across the output channels";
  const std::int64_t block_size = dequantize.integer("block_size", 0);
  if (!formats::is_packable_block_size(block_size)) return "its block size is not a power of two from 16 to 256";
  Shape blocked = integers->shape();
  blocked[1 - axis] = divide_up(blocked[1 - axis], block_size);
  const bool fits = scales->shape() == blocked &&
                    (!zero_points || (zero_points->shape() == blocked && zero_points->type() == integers->type()));
  return fits ? nullptr : "its scales or zero points do not fit its blocks";
}

formats::BlockedWeight read_blocked(const ir::Node& dequantize, std::size_t axis) {
  const Tensor &integers = *dequantize.constant_input(0), *zero_points = dequantize.constant_input(2);
  const std::span<const float> scales = dequantize.constant_input(1)->values<float>();
  const int bits = bits_of(integers.type());
  const bool is_signed = integers.type() == integer_type(bits, true);
  formats::BlockedWeight weight(integers.shape()[axis], integers.shape()[1 - axis],
                                {bits, dequantize.integer("block_size", 0), zero_points || !is_signed});
  const std::int32_t sign = is_signed ? weight.format().middle_code() : 0;  // flipping it adds the middle code
  for_each_element(weight.channels(), weight.depth(), axis, [&](auto channel, auto row, auto at) {
    weight.set_code(channel, row, formats::BlockedWeight::field(integers.bytes(), at, bits) ^ sign);
  });
  for_each_element(weight.channels(), weight.blocks(), axis, [&](auto channel, auto block, auto at) {
    const std::int32_t zero_point = zero_points ? formats::BlockedWeight::field(zero_points->bytes(), at, bits) : 0;
    weight.set_params(channel, block, {scales[at], zero_point ^ sign});
  });
  return weight;
}

std::optional<formats::BlockedWeight> read_packed(const ir::Node& node) {
  const Tensor *codes = node.constant_input(kCodes), *scales = node.constant_input(kScales),
               *zero_points = node.constant_input(kZeroPoints);
  if (!codes || !scales || (node.input(kZeroPoints) && !zero_points)) return std::nullopt;
  if (node.input(kBlockIndices) || node.integer("weight_prepacked", 0) != 0) return std::nullopt;
  return formats::BlockedWeight::adopt(node.integer("N", 0), node.integer("K", 0),
                                       {static_cast<int>(node.integer("bits", 4)), node.integer("block_size", 0)},
                                       *codes, *scales, zero_points);
}

void expect_weight_of(const ir::Node& layer, const formats::BlockedWeight& weight) {
  const Tensor* original = is_matrix_product(layer) ? layer.constant_input(1) : nullptr;
  if (!original) return ensure(is_matrix_product(layer), "the node is a MatMul or Gemm");
  const std::size_t axis = channel_axis(layer);
  ensure(original->rank() == 2 && original->shape()[axis] == weight.channels() &&
             original->shape()[1 - axis] == weight.depth(),
         "the blocked weight is the layer's");
}

}  // namespace

BlockedOperands blocked_operands(const formats::BlockedWeight& weight, std::size_t channel_axis, int bits) {
  const auto shape = [&](std::int64_t length) {
    return channel_axis == 0 ? Shape{weight.channels(), length} : Shape{length, weight.channels()};
  };
  const bool is_signed = !weight.zero_points();
  const ElementType type = integer_type(bits, is_signed);
  const std::int32_t offset = is_signed ? weight.format().middle_code() : 0;
  Tensor integers(type, shape(weight.depth()));
  constexpr std::int64_t kStrip = 128;
  const std::int64_t height = integers.shape()[0], width = integers.shape()[1];
  for (std::int64_t first = 0; first < height; first += kStrip) {
    const std::int64_t rows = std::min(kStrip, height - first);
    Tensor strip =
        channel_axis == 0 ? weight.tile(first, rows, 0, width) : transposed(weight.tile(0, width, first, rows), {1, 0});
    const std::span<std::uint8_t> codes = strip.values<std::uint8_t>();
    for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(code - offset);
    formats::BlockedWeight::pack(codes, bits, integers.bytes() + first * width * bits / 8);
  }
  const Tensor scales = channel_axis == 0 ? weight.scales() : transposed(weight.scales(), {1, 0});
  if (is_signed) return {integers, scales};
  Tensor zero_points(type, shape(weight.blocks()));
  for_each_element(weight.channels(), weight.blocks(), channel_axis, [&](auto channel, auto block, auto at) {
    formats::BlockedWeight::set_field(zero_points.bytes(), at, bits, weight.params(channel, block).zero_point);
  });
  return {integers, scales, zero_points};
}

void insert_blocked(ir::Model& model, const ir::Node& layer, const formats::BlockedWeight& weight) {
  ensure(model.opset() >= formats::kFirstBlockedOpset, "the opset has blocked DequantizeLinear");
  expect_weight_of(layer, weight);
  ir::Patch patch;
  const std::string& name = layer.input(1)->name();
  const ir::ValueType type{ElementType::float32, std::vector<ir::Dim>{{weight.depth()}, {weight.channels()}}};
  patch.set_input(layer, 1, patch.compute(name + "_dequantized", blocked_dequantize(name, weight, patch), type));
  std::move(patch).apply(model, layer);
  ir::Attributes attributes = layer.spec().attributes;
  attributes.erase("transB");
  model.set_attributes(layer, std::move(attributes));
}

void insert_packed(ir::Model& model, const ir::Node& layer, const formats::PartedWeight& parts) {
  packed_layer(layer, layer.input(1)->name(), parts).apply(model, layer);
}

ir::Outcome pack_weight(const ir::Node& layer) {
  const ir::Node* dequantize = is_matrix_product(layer) ? dequantize_of(layer.input(1)) : nullptr;
  if (!dequantize || dequantize->integer("block_size", 0) == 0) return ir::no_match;
  if (const char* obstacle = packing_obstacle(*dequantize, channel_axis(layer))) return ir::Declined{obstacle};
  if (const char* obstacle = factor_obstacle(layer)) return ir::Declined{obstacle};
  return packed_layer(layer, dequantize->input(0)->name(), {read_blocked(*dequantize, channel_axis(layer))});
}

ir::Outcome unpack_weight(const ir::Node& node) {
  if (!node.is("MatMulNBits", ir::kMicrosoft) || !node.input(0) || !node.output()) return ir::no_match;
  const std::optional<formats::BlockedWeight> weight = read_packed(node);
  if (!weight) return ir::Declined{"its weight is not plain constant blocks of 2, 4 or 8 bits with float32 scales"};
  ir::Patch patch;
  const std::string& name = node.input(kCodes)->name();
  const ir::Value* real =
      patch.compute(name + "_dequantized", blocked_dequantize(name, *weight, patch), {ElementType::float32});
  finish_layer(node,
               {.op = "MatMul", .inputs = {node.input(0), real}, .name = node.name(), .extras = node.spec().extras},
               node.input(kBias), patch);
  return patch;
}

ir::Outcome untranspose_weight(const ir::Node& gemm) {
  const bool matches = gemm.is("Gemm") && channel_axis(gemm) == 0 && !dequantize_of(gemm.input(0));
  const ir::Node* dequantize = matches ? dequantize_of(gemm.input(1)) : nullptr;
  const Tensor* integers = dequantize ? dequantize->constant_input(0) : nullptr;
  const std::optional<QuantParams> params = integers ? constant_params(*dequantize) : std::nullopt;
  if (!params || !is_8_bit(params->type) || integers->rank() != 2) return ir::no_match;
  ir::Patch patch;
  ir::NodeSpec weight = dequantize->spec(), spec = gemm.spec();
  weight.name.clear();  // the old node may live on for another reader
  weight.inputs[0] = patch.constant(dequantize->input(0)->name(), transposed(*integers, {1, 0}));
  if (!params->per_tensor()) weight.attributes["axis"] = 1 - static_cast<std::int64_t>(resolve_axis(params->axis, 2));
  spec.inputs[1] = patch.compute(gemm.input(1)->name(), std::move(weight), {ElementType::float32});
  spec.attributes.erase("transB");
  patch.add(std::move(spec));
  return patch;
}

}  // namespace qfuse::qdq
