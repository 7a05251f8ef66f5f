// Which nodes OpenVINO 2026.5 takes, as ONNX's node tests and tests/cli/op_forms.py show.
#include "core/shape.h"
#include "ir/known_shapes.h"
#include "ir/queries.h"
#include "targets/openvino/target.h"
#include "targets/operands.h"

namespace qfuse::targets::openvino {
namespace {

// clang-format off
constexpr std::string_view kStandardOps[] = {
    "Abs", "Acos", "Acosh", "Add", "AffineGrid", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh",
    "Attention", "AveragePool", "BatchNormalization", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor",
    "BlackmanWindow", "Cast", "CastLike", "Ceil", "Celu", "CenterCropPad", "Clip", "Col2Im", "Compress", "Concat",
    "ConcatFromSequence", "Constant", "ConstantOfShape", "Conv", "ConvInteger", "ConvTranspose", "Cos", "Cosh",
    "CumSum", "DFT", "DeformConv", "DepthToSpace", "DequantizeLinear", "Div", "Dropout", "DynamicQuantizeLinear",
    "Einsum", "Elu", "Equal", "Erf", "Exp", "Expand", "EyeLike", "Flatten", "Floor", "GRU", "Gather", "GatherElements",
    "GatherND", "Gelu", "Gemm", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "Greater", "GreaterOrEqual",
    "GridSample", "GroupNormalization", "HammingWindow", "HannWindow", "HardSigmoid", "HardSwish", "Hardmax",
    "Identity", "If", "InstanceNormalization", "IsInf", "IsNaN", "LRN", "LSTM", "LayerNormalization", "LeakyRelu",
    "Less", "LessOrEqual", "Log", "LogSoftmax", "Loop", "LpNormalization", "LpPool", "MatMul", "MatMulInteger", "Max",
    "MaxPool", "MaxRoiPool", "MaxUnpool", "Mean", "MeanVarianceNormalization", "Min", "Mish", "Mod", "Mul",
    "Multinomial", "Neg", "NegativeLogLikelihoodLoss", "NonMaxSuppression", "NonZero", "Not", "OneHot", "Or", "PRelu",
    "Pad", "Pow", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "RMSNormalization", "RNN", "RandomNormal",
    "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Range", "Reciprocal", "ReduceL1", "ReduceL2",
    "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "ReduceSumSquare", "Relu", "Reshape", "Resize", "ReverseSequence", "RoiAlign", "RotaryEmbedding", "Round", "STFT",
    "Scan", "Scatter", "ScatterElements", "ScatterND", "Selu", "SequenceAt", "SequenceConstruct", "SequenceEmpty",
    "SequenceErase", "SequenceInsert", "SequenceLength", "Shape", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Size",
    "Slice", "Softmax", "SoftmaxCrossEntropyLoss", "Softplus", "Softsign", "SpaceToDepth", "Split", "SplitToSequence",
    "Sqrt", "Squeeze", "Sub", "Sum", "Swish", "Tan", "Tanh", "TensorScatter", "ThresholdedRelu", "Tile", "TopK",
    "Transpose", "Trilu", "Unique", "Unsqueeze", "Upsample", "Where", "Xor"};
// clang-format on

bool gathers_from_a_part(const ir::Node& gather) {
  std::optional<Shape> data = ir::static_shape(*gather.input(0)), indices = ir::static_shape(*gather.input(1));
  if (!data || !indices || data->size() != indices->size()) return false;
  const std::size_t axis = resolve_axis(gather.integer("axis", 0), data->size());
  (*indices)[axis] = (*data)[axis];
  return data != indices;
}

const char* block_obstacle(const ir::Node& dequantize) {
  const std::optional<Shape> shape = ir::static_shape(*dequantize.input(0));
  if (!shape) return "blocks need a static shape";
  const std::int64_t length = (*shape)[resolve_axis(dequantize.integer("axis", 1), shape->size())];
  return length % dequantize.integer("block_size", 1) == 0 ? nullptr : "its last block is short";
}

}  // namespace

const char* obstacle(const ir::Node& node) {
  if (!node.domain().empty()) return nullptr;
  if (!is_any_of(node, kStandardOps)) return "OpenVINO does not have this op";
  if (node.is("Pad") && node.attribute<std::string>("mode", "") == "wrap") return "OpenVINO has no Pad that wraps";
  if (node.is("Resize") && node.integer("antialias", 0) != 0) return "OpenVINO resizes without antialiasing";
  if (node.is("GatherElements") && gathers_from_a_part(node)) return "its indices must span the other axes whole";
  return qdq::is_dequantize(node) && node.integer("block_size", 0) > 0 ? block_obstacle(node) : nullptr;
}

}  // namespace qfuse::targets::openvino
