#include "qdq/target.h"

#include "core/error.h"
#include "qdq/target_ops.h"

namespace qfuse {
namespace qdq {
namespace {

using enum ElementType;

constexpr ElementType kBytes[] = {uint8, int8}, kSignedBytes[] = {int8}, kUnsigned[] = {uint8, uint16},
                      kAnyWeights[] = {int8, uint8, int4};

/// Activation functions are not among them: OpenVINO applies those to a product's sums, before it rounds. Neither is
/// Concat, whose inputs so share the scale of its output.
constexpr std::string_view kOpenVinoOps[] = {
    "Add",     "AveragePool", "Clip",  "DepthToSpace", "Flatten", "GlobalAveragePool", "MaxPool",  "Relu",
    "Reshape", "Resize",      "Slice", "Split",        "Squeeze", "Transpose",         "Unsqueeze"};

constexpr std::string_view kQnnEqualParams[] = {"GatherElements", "GatherND",  "GlobalMaxPool",
                                                "Identity",       "ReduceMax", "ReduceMin",
                                                "Resize",         "TopK",      "SpaceToDepth"};

constexpr FixedParams kQnnFixed[] = {{"Sigmoid", uint16, 1.0F / 65536, 0},
                                     {"Sigmoid", int16, 1.0F / 32768, 0},
                                     {"Tanh", uint16, 1.0F / 32768, 32768},
                                     {"Tanh", int16, 1.0F / 32768, 0}};

bool has_any_op(const ir::Node&) { return true; }

constexpr TargetSpec kTargetTable[] = {
    {.target = Target::onnxruntime,
     .name = "onnxruntime",
     .title = "ONNX Runtime",
     .layout = Layout::fused_groups,
     .activation_types = kBytes,
     .weight_types = kAnyWeights,
     .emulates_16_bits = true,
     .pairing = Pairing::filter,
     .integer_ops = true,
     .integer_conv_transpose = false,
     .has_op = has_any_op},
    {.target = Target::openvino,
     .name = "openvino",
     .title = "OpenVINO",
     .layout = Layout::product_inputs,
     .activation_types = kBytes,
     .weight_types = kAnyWeights,
     .pairing = Pairing::channels,
     .centres_transposed_input = true,
     .joining_ops = kOpenVinoOps,
     .has_op = has_any_op},
    {.target = Target::tensorrt,
     .name = "tensorrt",
     .title = "TensorRT",
     .layout = Layout::product_inputs,
     .activation_types = kSignedBytes,
     .weight_types = kSignedBytes,
     .symmetric = true,
     .integer_bias = false,
     .rounds_skip_input = true,
     .gathers_integers = false,
     .has_op = tensorrt_has_op},
    {.target = Target::qnn,
     .name = "qnn",
     .title = "QNN",
     .layout = Layout::every_op,
     .activation_types = kUnsigned,
     .weight_types = kAnyWeights,
     .static_shapes = true,
     .per_channel_matmul = false,
     .least_span = 1e-4F,
     .equal_params_ops = kQnnEqualParams,
     .fixed_params = kQnnFixed,
     .has_op = qnn_has_op},
};

}  // namespace

std::optional<QuantParams> TargetSpec::fixed_params_for(const ir::Node& node, ElementType type) const {
  const auto row = std::ranges::find_if(fixed_params,
                                        [&](const FixedParams& each) { return node.is(each.op) && each.type == type; });
  return row == fixed_params.end() ? std::nullopt : std::optional(QuantParams{type, {row->scale}, {row->zero_point}});
}

const TargetSpec& spec_of(Target target) {
  const auto* row = std::ranges::find(kTargetTable, target, &TargetSpec::target);
  if (row == std::end(kTargetTable)) fail_input("target: unknown value {}", static_cast<int>(target));
  return *row;
}

}  // namespace qdq

std::string_view name_of(Target target) { return qdq::spec_of(target).name; }

}  // namespace qfuse
