#include "ir/op_traits.h"

#include <algorithm>

namespace qfuse::ir {
namespace {

using Role = Operand::Role;

std::vector<OpTraits> make_traits() {
  // Named as ONNX names them: y = op(a, b).
  constexpr Operand a{Role::values, 0}, a_scale{Role::scale, 0}, a_zero{Role::zero_point, 0};
  constexpr Operand b{Role::values, 1}, b_scale{Role::scale, 1}, b_zero{Role::zero_point, 1};
  constexpr Operand y_scale{Role::scale, Operand::kOutput}, y_zero{Role::zero_point, Operand::kOutput};
  constexpr Operand weights{Role::float_weights}, bias{Role::integer_bias, 0, true};
  constexpr Operand float_bias{Role::float_bias, 0, true}, blocks{Role::block_scale, 1}, r_scale{Role::scale, 2};
  constexpr Operand other{}, extra{.optional = true};
  const auto maybe = [](Operand operand) { return Operand{operand.role, operand.of, true}; };
  const std::vector unary{a, a_scale, maybe(a_zero), y_scale, maybe(y_zero)};
  const std::vector binary{a, a_scale, maybe(a_zero), b, b_scale, maybe(b_zero), y_scale, maybe(y_zero)};
  constexpr std::string_view ms = kMicrosoft;

  // clang-format off
  return {
      {"Identity",       "", kCopies},
      {"Cast",           "", kCasts},
      {"DepthToSpace",   "", kSelects | kMovesIntegers},
      {"Expand",         "", kRepeats | kMovesIntegers},
      {"Flatten",        "", kReshapes | kMovesIntegers},
      {"Gather",         "", kSelects | kMovesIntegers},
      {"GatherElements", "", kSelects},
      {"GatherND",       "", kSelects},
      {"Reshape",        "", kReshapes | kMovesIntegers},
      {"Slice",          "", kSelects | kMovesIntegers},
      {"SpaceToDepth",   "", kSelects},
      {"Split",          "", kSelects | kMovesIntegers},
      {"Squeeze",        "", kReshapes | kMovesIntegers},
      {"Tile",           "", kRepeats | kMovesIntegers},
      {"Transpose",      "", kTransposes | kMovesIntegers},
      {"Unsqueeze",      "", kReshapes | kMovesIntegers},
      {"Concat",         "", kMerges},
      {"Trilu",          "", kMerges},
      {"Where",          "", kMerges},
      {"Pad",            "", kPads},

      {"BatchNormalization",    "", 0, {a, weights, weights, weights, weights}},
      {"GroupNormalization",    "", kCentres},
      {"InstanceNormalization", "", kCentres, {a, weights, weights}},
      {"LayerNormalization",    "", kCentres | kNormalizesRows, {a, weights, float_bias}},
      {"RMSNormalization",      "", kNormalizesRows},
      {"SimplifiedLayerNormalization", "", kNormalizesRows},  // ONNX Runtime's name for it

      {"Conv",          "", 0, {a, b, float_bias}},
      {"ConvTranspose", "", 0, {a, b, float_bias}},
      {"Gemm",          "", 0, {weights, b, float_bias}},
      {"MatMul",        "", 0, {weights, b}},
      {"GRU",           "", 0, {a, b, weights, float_bias, extra, extra, extra}},
      {"LSTM",          "", 0, {a, b, weights, float_bias, extra, extra, extra, maybe(weights)}},
      {"RNN",           "", 0, {a, b, weights, float_bias, extra, extra}},
      {"FusedConv",     ms, 0, {a, b, float_bias, extra}},
      {"FusedGemm",     ms, 0, {weights, b, float_bias}},
      {"FusedMatMul",   ms, 0, {weights, b}},

      {"QuantizeLinear",       "", kRounds, {a, y_scale, maybe(y_zero)}},
      {"QuantizeLinear",       ms, kRounds, {a, y_scale, maybe(y_zero)}},
      {"DequantizeLinear",     "", kRounds, {a, a_scale, maybe(a_zero)}},
      {"DequantizeLinear",     ms, kRounds, {a, a_scale, maybe(a_zero)}},
      {"GatherBlockQuantized", ms, 0, {a, other, blocks, extra}},

      {"QLinearConv",   "", 0, {a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, bias}, "qoperator"},
      {"QLinearMatMul", "", 0, {a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero}, "qoperator"},
      {"QGemm",         ms, 0, {a, a_scale, maybe(a_zero), b, b_scale, maybe(b_zero), bias, maybe(y_scale),
                                maybe(y_zero)}, "qoperator"},
      {"MatMulIntegerToFloat",  ms, 0, {a, b, a_scale, b_scale, maybe(a_zero), maybe(b_zero), float_bias}, "qoperator"},
      {"ConvInteger",           "", 0, {a, b, maybe(a_zero), maybe(b_zero)}, "dynamic"},
      {"MatMulInteger",         "", 0, {a, b, maybe(a_zero), maybe(b_zero)}, "dynamic"},
      {"DynamicQuantizeMatMul", ms, 0, {a, b, b_scale, maybe(b_zero), float_bias}, "dynamic"},
      {"DynamicQuantizeLSTM",   ms, 0, {a, b, other, float_bias, extra, extra, extra, maybe(weights), b_scale, other,
                                        r_scale, other}, "dynamic"},
      {"MatMulNBits",           ms, 0, {a, b, blocks, extra, extra, float_bias}, "weight-only"},

      {"QLinearAdd",               ms, 0, binary},
      {"QLinearMul",               ms, 0, binary},
      {"QLinearAveragePool",       ms, 0, unary},
      {"QLinearGlobalAveragePool", ms, 0, unary},
      {"QLinearLeakyRelu",         ms, 0, unary},
      {"QLinearSigmoid",           ms, 0, unary},
      {"QLinearSoftmax",           ms, 0, unary},
      {"QLinearConcat",            ms, 0, {y_scale, y_zero, a, a_scale, maybe(a_zero)}, {}, true},
      {"QLinearWhere",             ms, 0, {other, a, a_scale, maybe(a_zero), b, b_scale, maybe(b_zero), y_scale,
                                           maybe(y_zero)}},
  };
  // clang-format on
}

auto rows_named(std::string_view op) {
  static const auto index = [] {
    std::unordered_multimap<std::string_view, const OpTraits*> rows;
    for (const OpTraits& row : op_traits()) rows.emplace(row.op, &row);
    return rows;
  }();
  return index.equal_range(op);
}

}  // namespace

std::size_t OpTraits::operand_count(std::size_t inputs) const {
  const std::size_t listed = operands.size();
  return variadic && inputs > listed ? listed + (inputs - listed + 2) / 3 * 3 : listed;
}

Operand OpTraits::operand(std::size_t position) const {
  if (position < operands.size()) return operands[position];
  const std::size_t first = operands.size() - 3;
  Operand repeated = operands[first + (position - first) % 3];
  repeated.of += (position - first) / 3;
  return repeated;
}

LayerOperands OpTraits::positions() const {
  const auto at = [&](Role role, std::size_t of) -> std::size_t {
    const auto found = std::ranges::find_if(operands, [&](Operand each) { return each.role == role && each.of == of; });
    return found == operands.end() ? kAbsent : found - operands.begin();
  };
  const auto parts = [&](std::size_t of) {
    return OperandAt{at(Role::values, of), at(Role::scale, of), at(Role::zero_point, of)};
  };
  return {parts(0), parts(1), parts(Operand::kOutput), at(Role::integer_bias, 0), at(Role::float_bias, 0)};
}

std::span<const OpTraits> op_traits() {
  static const std::vector<OpTraits> table = make_traits();
  return table;
}

const OpTraits* traits_of(const Node& node) {
  for (auto [row, end] = rows_named(node.op()); row != end; ++row) {
    if (row->second->domain == node.domain()) return row->second;
  }
  return nullptr;
}

const OpTraits& traits_of(std::string_view op) {
  static const OpTraits none;
  const auto [row, end] = rows_named(op);
  return row == end ? none : *row->second;
}

}  // namespace qfuse::ir
