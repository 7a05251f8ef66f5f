#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "graph/op_facts.h"
#include "io/validation.h"

namespace qfuse::io {
namespace {

using ir::kMicrosoft;

/// The executor's own nodes are in this domain, and trust their operands.
constexpr char kReservedDomain[] = "qfuse";

/// One letter for each input: `x` is anything, `w` a weight, `s` a scale, `b` a scale for blocks, which may carry a
/// sign, and `z` the zero point of the input before the scale. Those in capitals are required.
struct Signature {
  std::string_view op, domain, inputs;
  std::string_view repeated;  // the group that further inputs come in
};

constexpr Signature kSignatures[] = {
    {"BatchNormalization", "", "XWWWW"},
    {"Conv", "", "XWw"},
    {"ConvTranspose", "", "XWw"},
    {"DequantizeLinear", "", "XSz"},
    {"Gemm", "", "WWw"},
    {"GRU", "", "XWWwxxx"},
    {"InstanceNormalization", "", "XWW"},
    {"LayerNormalization", "", "XWw"},
    {"LSTM", "", "XWWwxxxw"},
    {"MatMul", "", "WW"},
    {"QLinearConv", "", "XSZXSZSXx"},
    {"QLinearMatMul", "", "XSZXSZSX"},
    {"QuantizeLinear", "", "XSx"},
    {"RNN", "", "XWWwxx"},
    {"DequantizeLinear", kMicrosoft, "XSz"},
    {"DynamicQuantizeLSTM", kMicrosoft, "XXXwxxxwSXSX"},
    {"DynamicQuantizeMatMul", kMicrosoft, "XXSzw"},
    {"FusedConv", kMicrosoft, "XWwx"},
    {"FusedGemm", kMicrosoft, "WWw"},
    {"FusedMatMul", kMicrosoft, "WW"},
    {"GatherBlockQuantized", kMicrosoft, "XXBx"},
    {"MatMulIntegerToFloat", kMicrosoft, "XXSSxxw"},
    {"MatMulNBits", kMicrosoft, "XXBxxw"},
    {"QGemm", kMicrosoft, "XSzXSzxsx"},
    {"QLinearAdd", kMicrosoft, "XSzXSzSx"},
    {"QLinearAveragePool", kMicrosoft, "XSzSx"},
    {"QLinearConcat", kMicrosoft, "SXXSz", "XSz"},
    {"QLinearGlobalAveragePool", kMicrosoft, "XSzSx"},
    {"QLinearLeakyRelu", kMicrosoft, "XSzSx"},
    {"QLinearMul", kMicrosoft, "XSzXSzSx"},
    {"QLinearSigmoid", kMicrosoft, "XSzSx"},
    {"QLinearSoftmax", kMicrosoft, "XSzSx"},
    {"QLinearWhere", kMicrosoft, "XXSzXSzSx"},
    {"QuantizeLinear", kMicrosoft, "XSx"},
};

/// Exporters leave a few of these between a weight and its reader.
const ir::Value& origin_of(const ir::Value& weight) {
  constexpr std::string_view kCarriers[] = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Transpose"};
  const ir::Value* value = &weight;
  for (std::size_t step = 0; step < std::size(kCarriers); ++step) {
    const ir::Node* node = value->producer();
    if (!node || !node->input(0) || std::ranges::count(kCarriers, node->op()) == 0) break;
    value = node->input(0);
  }
  return *value;
}

/// The first element that is `wrong`. It goes piece by piece, so that a mapped weight is never in memory whole.
template <class Test>
std::optional<float> find_element(const Tensor& tensor, Test wrong) {
  constexpr std::size_t kPiece = std::size_t{1} << 18;
  if (!is_floating(tensor.type()) || bits_of(tensor.type()) < 16) return std::nullopt;
  for (std::size_t first = 0; first < tensor.size(); first += kPiece) {
    auto* const bytes = const_cast<std::byte*>(tensor.bytes()) + byte_size_of(tensor.type(), first);
    const Tensor piece(tensor.type(), {static_cast<std::int64_t>(std::min(kPiece, tensor.size() - first))},
                       {std::shared_ptr<std::byte>(), bytes});
    const Tensor floats = converted(piece, ElementType::float32);
    const std::span<const float> values = floats.values<float>();
    int found = 0;  // without an early exit the loop is vectorized
    for (const float value : values) found |= wrong(value) ? 1 : 0;
    if (found != 0) return *std::ranges::find_if(values, wrong);
    release_pages(piece);
  }
  release_pages(tensor);
  return std::nullopt;
}

void check_weight(const ir::Value& weight) {
  const Tensor* tensor = ir::stored_tensor(weight);
  if (tensor && find_element(*tensor, [](float value) { return std::isnan(value); }))
    fail_input("its weight \"{}\" holds NaN", weight.name());
}

void check_scale(const ir::Value& scale, bool may_have_sign) {
  const Tensor* tensor = ir::stored_tensor(scale);
  if (!tensor) return;
  const float floor = may_have_sign ? -INFINITY : 0;
  if (const auto wrong = find_element(*tensor, [=](float value) { return !(value > floor && value < INFINITY); })) {
    fail_input("\"{}\": expected a {}finite scale, found {}", scale.name(), may_have_sign ? "" : "positive, ", *wrong);
  }
}

/// Computed values are left to the executor, since their declared types may be stale.
void check_zero_point(const ir::Value& zero_point, const ir::Value& values) {
  const Tensor *offset = ir::stored_tensor(zero_point), *integers = ir::stored_tensor(values);
  if (offset && integers && offset->type() != integers->type())
    fail_input("the zero point is {}, but the values are {}", offset->type(), integers->type());
}

void check_against(const Signature& signature, const ir::Node& node) {
  std::string letters(signature.inputs);
  while (!signature.repeated.empty() && letters.size() < node.inputs().size()) letters += signature.repeated;
  if (node.inputs().size() > letters.size())
    fail_input("expected at most {} inputs, found {}", letters.size(), node.inputs().size());
  const bool is_recurrent = node.op().ends_with("LSTM") || node.is("GRU") || node.is("RNN");
  if (!is_recurrent && !node.output()) fail_input("it has no output");
  for (std::size_t index = 0; index < letters.size(); ++index) {
    const ir::Value* input = node.input(index);
    const int role = std::tolower(letters[index]);
    if (!input && role != letters[index]) fail_input("input {} is missing", index);
    if (!input) continue;
    if (role == 'w') check_weight(origin_of(*input));
    if (role == 'z') check_zero_point(*input, *node.input(index - 2));
    if (role == 's' || role == 'b') check_scale(*input, role == 'b' || node.integer("block_size", 0) != 0);
  }
}

void check_node(const ir::Node& node) {
  if (node.domain() == kReservedDomain) fail_input("the domain \"{}\" is reserved", kReservedDomain);
  const auto* signature =
      std::ranges::find_if(kSignatures, [&](const Signature& each) { return node.is(each.op, each.domain); });
  if (signature != std::end(kSignatures)) check_against(*signature, node);
}

}  // namespace

void check_operands(const ir::Graph& graph) {
  ir::for_each_node(graph, [](const ir::Node& node) {
    try {
      check_node(node);
    } catch (...) {
      rethrow_in(node.label());
    }
  });
}

}  // namespace qfuse::io
