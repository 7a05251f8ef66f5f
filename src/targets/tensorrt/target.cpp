#include "targets/tensorrt/target.h"

#include "ir/queries.h"
#include "qdq/restate.h"
#include "targets/plain_forms.h"

namespace qfuse::targets::tensorrt {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {int8, float8e4m3fn}, kWeights[] = {int8, float8e4m3fn, int4};
constexpr ir::Rule kForms[] = {qdq::float_bias};

// clang-format off
/// What the operator table of onnx-tensorrt 10.15 marks as supported.
constexpr std::string_view kInTensorRt[] = {
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Attention",
    "AveragePool", "BatchNormalization", "BlackmanWindow", "Cast", "CastLike", "Ceil", "Celu", "Clip", "Concat",
    "Constant", "ConstantOfShape", "Conv", "ConvTranspose", "Cos", "Cosh", "CumSum", "DeformConv", "DepthToSpace",
    "DequantizeLinear", "Div", "Dropout", "Einsum", "Elu", "Equal", "Erf", "Exp", "Expand", "EyeLike", "Flatten",
    "Floor", "GRU", "Gather", "GatherElements", "GatherND", "Gelu", "Gemm", "GlobalAveragePool", "GlobalLpPool",
    "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample", "GroupNormalization", "HammingWindow", "HannWindow",
    "HardSigmoid", "HardSwish", "Hardmax", "Identity", "If", "InstanceNormalization", "IsInf", "IsNaN", "LRN", "LSTM",
    "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log", "LogSoftmax", "Loop", "LpNormalization", "LpPool",
    "MatMul", "Max", "MaxPool", "Mean", "MeanVarianceNormalization", "Min", "Mish", "Mod", "Mul", "Neg",
    "NonMaxSuppression", "NonZero", "Not", "OneHot", "Or", "PRelu", "Pad", "Pow", "QuantizeLinear", "RMSNormalization",
    "RNN", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Range", "Reciprocal", "ReduceL1",
    "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "ReduceSumSquare", "Relu", "Reshape", "Resize", "ReverseSequence", "RoiAlign", "RotaryEmbedding", "Round", "STFT",
    "Scan", "Scatter", "ScatterElements", "ScatterND", "Selu", "Shape", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh",
    "Size", "Slice", "Softmax", "Softplus", "Softsign", "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tan",
    "Tanh", "TensorScatter", "ThresholdedRelu", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Upsample", "Where",
    "Xor"};
// clang-format on

bool has_strides_and_dilations(const ir::Node& node) {
  return node.is("ConvTranspose") && is_dilated(node) &&
         std::ranges::any_of(node.attribute("strides", Shape{}), [](std::int64_t step) { return step != 1; });
}

ir::Outcome drop_dilations(const ir::Node& node) {
  return has_strides_and_dilations(node) ? spread_taps(node) : ir::no_match;
}

}  // namespace

const TargetSpec kSpec{
    .target = Target::tensorrt,
    .name = "tensorrt",
    .title = "TensorRT",
    .activation_types = kActivations,
    .weight_types = kWeights,
    .blocks = {.usual_size = 64, .least_size = 64, .greatest_size = 128, .whole = true, .define_narrow = true},
    .symmetric = true,
    .gathers_integers = false,
    .computes_in_half = true,
    .layout = {.runtime = "TensorRT", .only_layer_inputs = true, .rounds_skip_input = qdq::Skips::all},
    .takes = [](const ir::Node& node) { return !obstacle(node); },
    .restate = [](ir::Model& model) { ir::rewrite(model, {slice_dilated_pool, drop_dilations, sort_top_k}); },
    .forms = kForms,
    .audit = check};

const char* obstacle(const ir::Node& node) {
  if (!is_any_of(node, kInTensorRt)) return "the parser does not have this op";
  if (is_any_of(node, {"AveragePool", "MaxPool", "LpPool"}) && is_dilated(node))
    return "the parser takes no pool with dilations";
  if (has_strides_and_dilations(node)) return "the builder takes no ConvTranspose with both strides and dilations";
  if (node.is("MaxPool") && node.output(1)) return "the parser takes no MaxPool with indices";
  if (node.is("Resize") && node.integer("antialias", 0) != 0) return "the parser takes no Resize with antialiasing";
  if (node.is("ScatterND") && node.attribute<std::string>("reduction", "none") != "none")
    return "the parser takes no ScatterND with a reduction";
  if (node.is("Attention") && node.input(0) && node.input(0)->rank() == 3)
    return "the parser takes only heads that are split already";
  if (node.is("TopK") && node.integer("sorted", 1) == 0) return "the parser takes no unsorted TopK";
  if (is_any_of(node, {"LSTM", "GRU", "RNN"}) && node.integer("layout", 0) != 0)
    return "the parser takes no recurrent op with the batch first";
  return nullptr;
}

}  // namespace qfuse::targets::tensorrt
