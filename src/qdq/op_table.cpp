#include "qdq/op_table.h"

#include "ir/op_facts.h"
#include "ir/op_traits.h"

namespace qfuse::qdq {
namespace {

using enum Role;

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
constexpr OpSpec kListedOps[] = {
    {"Conv",              layer,      2, "QLinearConv"},
    {"ConvTranspose",     layer,      2},
    {"Gemm",              layer,      2, "QGemm", "QGemm", {}, gemm_obstacle},
    {"MatMul",            layer,      2, "QLinearMatMul", "MatMulIntegerToFloat"},
    {"Add",               arithmetic, 2, "QLinearAdd"},
    {"Mul",               arithmetic, 2, "QLinearMul"},
    {"Sigmoid",           arithmetic, 1, "QLinearSigmoid", {}, Range{0, 255.0F / 256}},
    {"LeakyRelu",         arithmetic, 1, "QLinearLeakyRelu"},
    {"Concat",            arithmetic, kAllInputs, "QLinearConcat"},
    {"AveragePool",       arithmetic, 1, "QLinearAveragePool", {}, {}, average_pool_obstacle},
    {"GlobalAveragePool", arithmetic, 1, "QLinearGlobalAveragePool"},
    {"HardSigmoid",       arithmetic, 1, {}, {}, Range{0, 1}},
    {"HardSwish",         arithmetic},
    {"Relu",              clamp},
    {.op = "Clip",   .role = clamp,    .obstacle = clip_obstacle},
    {"MaxPool",           movement},
    {.op = "Resize", .role = movement, .applies = only_selects},
    {"Softmax",           bridge,     1, "QLinearSoftmax", {}, Range{0, 255.0F / 256}},
    {"Tanh",              bridge,     1, {}, {}, Range{-1, 127.0F / 128}},
    {"Gelu",              bridge},
    {"Pad",               bridge},
    {.op = "Resize", .role = bridge,   .obstacle = resize_obstacle},
};
// clang-format on

}  // namespace

std::span<const OpSpec> op_table() {
  static const std::vector<OpSpec> table = [] {
    std::vector<OpSpec> rows(std::begin(kListedOps), std::end(kListedOps));
    for (const ir::OpTraits& op : ir::op_traits()) {
      if (op.traits & ir::kMovesIntegers) rows.push_back({op.op, movement});
      if (op.traits & ir::kCentres) rows.push_back({op.op, bridge});
    }
    return rows;
  }();
  return table;
}

const OpSpec* find_spec(const ir::Node& node) {
  const std::span<const OpSpec> rows = op_table();
  const auto found = std::ranges::find_if(
      rows, [&](const OpSpec& spec) { return node.is(spec.op) && (!spec.applies || spec.applies(node)); });
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace qfuse::qdq
