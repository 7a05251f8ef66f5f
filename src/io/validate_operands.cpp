#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "io/validation.h"
#include "ir/op_facts.h"
#include "ir/op_traits.h"
#include "ir/queries.h"

namespace qfuse::io {
namespace {

/// The executor's own nodes are in this domain, and trust their operands.
constexpr char kReservedDomain[] = "qfuse";

/// Exporters leave a few ops between a weight and its reader, which only move it.
const ir::Value& origin_of(const ir::Value& weight) {
  constexpr int kMostSteps = 5;
  const ir::Value* value = &weight;
  for (int step = 0; step < kMostSteps; ++step) {
    const ir::Node* node = value->producer();
    if (!node || !node->input(0) || !has_trait(*node, ir::kKeepsAxes | ir::kTransposes)) break;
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

void check_against(const ir::OpTraits& traits, const ir::Node& node) {
  using enum ir::Operand::Role;
  const std::size_t count = traits.operand_count(node.inputs().size());
  if (node.inputs().size() > count) fail_input("expected at most {} inputs, found {}", count, node.inputs().size());
  const bool is_recurrent = node.op().ends_with("LSTM") || node.is("GRU") || node.is("RNN");
  if (!is_recurrent && !node.output()) fail_input("it has no output");
  std::map<std::size_t, const ir::Value*> values_of;
  for (std::size_t index = 0; index < count; ++index) {
    const ir::Value* input = node.input(index);
    const auto [role, of, optional] = traits.operand(index);
    if (!input && !optional) fail_input("input {} is missing", index);
    if (!input) continue;
    if (role == values) values_of[of] = input;
    if (role == float_weights || role == float_bias || (role == values && of == 1)) check_weight(origin_of(*input));
    if (role == zero_point && values_of.contains(of)) check_zero_point(*input, *values_of[of]);
    // The scales of blocks may carry a sign.
    if (role == scale || role == block_scale)
      check_scale(*input, role == block_scale || node.integer("block_size", 0) != 0);
  }
}

void check_node(const ir::Node& node) {
  if (node.domain() == kReservedDomain) fail_input("the domain \"{}\" is reserved", kReservedDomain);
  const ir::OpTraits* traits = traits_of(node);
  if (traits && !traits->operands.empty()) check_against(*traits, node);
}

}  // namespace

void check_operands(const ir::Graph& graph) {
  ir::for_each_node(graph, [](const ir::Node& node) { ir::at_node(node, [&] { check_node(node); }); });
}

}  // namespace qfuse::io
