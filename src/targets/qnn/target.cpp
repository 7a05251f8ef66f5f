#include "targets/qnn/target.h"

#include "ir/queries.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"

namespace qfuse::targets::qnn {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8, uint16}, kWeights[] = {int8, uint8, int4};
constexpr ir::Rule kForms[] = {qdq::matmul_to_gemm};

// clang-format off
/// The op builders of ONNX Runtime's QNN provider.
constexpr std::string_view kInQnn[] = {
    "Abs", "Add", "And", "ArgMax", "ArgMin", "Asin", "Atan", "AveragePool", "BatchNormalization", "Cast", "Ceil",
    "Clip", "Concat", "Conv", "ConvTranspose", "Cos", "CumSum", "DepthToSpace", "Div", "Einsum", "Elu", "Equal", "Exp",
    "Expand", "Flatten", "Floor", "GRU", "Gather", "GatherElements", "GatherND", "Gelu", "Gemm", "GlobalAveragePool",
    "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample", "GroupNormalization", "HardSigmoid", "HardSwish",
    "Identity", "InstanceNormalization", "IsNaN", "LRN", "LSTM", "LayerNormalization", "LeakyRelu", "Less",
    "LessOrEqual", "Log", "LogSoftmax", "LpNormalization", "MatMul", "Max", "MaxPool", "Mean", "Min", "Mod", "Mul",
    "Neg", "NonZero", "Not", "Or", "PRelu", "Pad", "Pow", "RMSNormalization", "Reciprocal", "ReduceL2", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Reshape", "Resize", "RoiAlign", "RotaryEmbedding",
    "Round", "STFT", "ScatterElements", "ScatterND", "Selu", "Sigmoid", "Sign", "Sin", "Slice", "Softmax", "Softplus",
    "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tan", "Tanh", "ThresholdedRelu", "Tile", "TopK",
    "Transpose", "Unsqueeze", "Where", "Xor"};
// clang-format on

constexpr std::string_view kEqualParams[] = {"GatherElements", "GatherND", "GlobalMaxPool", "Identity",    "ReduceMax",
                                             "ReduceMin",      "Resize",   "TopK",          "SpaceToDepth"};

struct FixedParams {
  std::string_view op;
  ElementType type;
  float scale;
  std::int32_t zero_point;
};

constexpr FixedParams kFixedParams[] = {{"Sigmoid", uint16, 1.0F / 65536, 0},
                                        {"Sigmoid", int16, 1.0F / 32768, 0},
                                        {"Tanh", uint16, 1.0F / 32768, 32768},
                                        {"Tanh", int16, 1.0F / 32768, 0}};

}  // namespace

const TargetSpec kSpec{.target = Target::qnn,
                       .name = "qnn",
                       .title = "QNN",
                       .activation_types = kActivations,
                       .weight_types = kWeights,
                       .rounded = Rounded::every_op,
                       .static_shapes = true,
                       .least_span = 1e-4F,
                       .prepare = prepare,
                       .place = place,
                       .forms = kForms,
                       .audit = check};

bool has_op(const ir::Node& node) {
  return qdq::is_quantize(node) || qdq::is_dequantize(node) || is_any_of(node, kInQnn);
}

bool needs_equal_params(const ir::Node& node) { return is_any_of(node, kEqualParams); }

std::optional<QuantParams> fixed_params_for(const ir::Node& node, ElementType type) {
  for (const FixedParams& row : kFixedParams) {
    if (node.is(row.op) && row.type == type) return QuantParams{type, {row.scale}, {row.zero_point}};
  }
  return std::nullopt;
}

}  // namespace qfuse::targets::qnn
