#include "targets/tensorrt/target.h"

#include "ir/queries.h"
#include "qdq/restate.h"

namespace qfuse::targets::tensorrt {
namespace {

using enum ElementType;

constexpr ElementType kSignedBytes[] = {int8};
constexpr ir::Rule kForms[] = {qdq::float_bias};

// clang-format off
/// What the operator table of onnx-tensorrt 10.15 marks as unsupported.
constexpr std::string_view kNotInTensorRt[] = {
    "AffineGrid", "Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad",
    "Col2Im", "Compress", "ConcatFromSequence", "ConvInteger", "DFT", "Det", "DynamicQuantizeLinear", "ImageDecoder",
    "MatMulInteger", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial", "NegativeLogLikelihoodLoss",
    "Optional", "OptionalGetElement", "OptionalHasElement", "QLinearConv", "QLinearMatMul", "RegexFullMatch",
    "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength",
    "SequenceMap", "SoftmaxCrossEntropyLoss", "SplitToSequence", "StringConcat", "StringNormalizer", "StringSplit",
    "TfIdfVectorizer", "Unique"};
// clang-format on

}  // namespace

const TargetSpec kSpec{
    .target = Target::tensorrt,
    .name = "tensorrt",
    .title = "TensorRT",
    .activation_types = kSignedBytes,
    .weight_types = kSignedBytes,
    .symmetric = true,
    .gathers_integers = false,
    .computes_in_half = true,
    .layout = {.runtime = "TensorRT", .only_layer_inputs = true, .rounds_skip_input = qdq::Skips::all},
    .forms = kForms,
    .audit = check};

bool has_op(const ir::Node& node) { return node.domain().empty() && !is_any_of(node, kNotInTensorRt); }

}  // namespace qfuse::targets::tensorrt
