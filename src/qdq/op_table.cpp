#include "qdq/op_table.h"

#include "graph/op_facts.h"

namespace qfuse::qdq {
namespace {

using enum Role;
using enum OperandOrder;
using ir::kMicrosoft;

const char* gemm_obstacle(const ir::Node& node) {
  const bool scaled = node.attribute("alpha", 1.0F) != 1 || node.attribute("beta", 1.0F) != 1;
  return scaled ? "its alpha or beta is not 1" : nullptr;
}

const char* average_pool_obstacle(const ir::Node& node) {
  if (node.spec().attributes.contains("dilations")) return "QLinearAveragePool has no dilations";
  const bool overhang_counts = node.integer("ceil_mode", 0) != 0 && node.integer("count_include_pad", 0) != 0;
  return overhang_counts ? "with ceil_mode and count_include_pad, ONNX Runtime's integer kernel divides wrongly"
                         : nullptr;
}

bool only_selects(const ir::Node& resize) {
  return resize.attribute<std::string>("mode", "nearest") == "nearest" &&
         resize.attribute<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize";
}

const char* resize_obstacle(const ir::Node& node) {
  return node.attribute<std::string>("mode", "") == "linear" ? nullptr : "it is cubic, or crops";
}

const char* clip_obstacle(const ir::Node& node) {
  const std::optional<Range> bounds = ir::clamp_bounds(node);
  if (!bounds) return "its bounds are not constant";
  return bounds->min > 0 || bounds->max < 0 ? "it keeps values away from zero, and rounding would not" : nullptr;
}

// clang-format off
constexpr OpSpec kOpTable[] = {
    {"Conv",              product,    2, {"QLinearConv"}},
    {"ConvTranspose",     product,    2},
    {"Gemm",              product,    2, {"QGemm", kMicrosoft, inputs_bias_output},
                                         {"QGemm", kMicrosoft, inputs_bias_output}, {}, gemm_obstacle},
    {"MatMul",            product,    2, {"QLinearMatMul"},
                                         {"MatMulIntegerToFloat", kMicrosoft, values_scales_zero_points}},
    {"Add",               arithmetic, 2, {"QLinearAdd", kMicrosoft}},
    {"Mul",               arithmetic, 2, {"QLinearMul", kMicrosoft}},
    {"Sigmoid",           arithmetic, 1, {"QLinearSigmoid", kMicrosoft}, {}, Range{0, 255.0F / 256}},
    {"LeakyRelu",         arithmetic, 1, {"QLinearLeakyRelu", kMicrosoft}},
    {"Concat",            arithmetic, kAllInputs, {"QLinearConcat", kMicrosoft, output_inputs}},
    {"AveragePool",       arithmetic, 1, {"QLinearAveragePool", kMicrosoft}, {}, {}, average_pool_obstacle},
    {"GlobalAveragePool", arithmetic, 1, {"QLinearGlobalAveragePool", kMicrosoft}},
    {"HardSigmoid",       arithmetic, 1, {}, {}, Range{0, 1}},
    {"HardSwish",         arithmetic},
    {"Relu",              clamp},
    {.op = "Clip",    .role = clamp,    .obstacle = clip_obstacle},
    {"MaxPool",           movement},
    {.op = "Resize",  .role = movement, .applies = only_selects},
    {"DepthToSpace",      movement},
    {"Expand",            movement},
    {"Flatten",           movement},
    {"Gather",            movement},
    {"Reshape",           movement},
    {"Slice",             movement},
    {"Split",             movement},
    {"Squeeze",           movement},
    {"Tile",              movement},
    {"Transpose",         movement},
    {"Unsqueeze",         movement},
    {"Softmax",           bridge,     1, {"QLinearSoftmax", kMicrosoft}, {}, Range{0, 255.0F / 256}},
    {"Tanh",              bridge,     1, {}, {}, Range{-1, 127.0F / 128}},
    {"Gelu",              bridge},
    {"GroupNormalization",    bridge},
    {"InstanceNormalization", bridge},
    {"LayerNormalization",    bridge},
    {"Pad",               bridge},
    {.op = "Resize",  .role = bridge,   .obstacle = resize_obstacle},
};
// clang-format on

}  // namespace

std::span<const OpSpec> op_table() { return kOpTable; }

const OpSpec* find_spec(const ir::Node& node) {
  const auto* found = std::ranges::find_if(
      kOpTable, [&](const OpSpec& spec) { return node.is(spec.op) && (!spec.applies || spec.applies(node)); });
  return found == std::end(kOpTable) ? nullptr : found;
}

}  // namespace qfuse::qdq
