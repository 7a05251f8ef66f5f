// What kind of thing each op does, and what its operands are. Passes ask here, and keep no lists of their own.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// Several may be joined with |.
enum Trait : unsigned {
  // Ops that only move values.
  kCopies = 1U << 0,
  kCasts = 1U << 1,
  kRounds = 1U << 2,  // to or from integers
  kReshapes = 1U << 3,
  kTransposes = 1U << 4,
  kSelects = 1U << 5,  // from input 0
  kRepeats = 1U << 6,
  kMerges = 1U << 7,  // several inputs, or one and zeros
  kPads = 1U << 8,
  /// Runtimes apply it to quantized integers as they are.
  kMovesIntegers = 1U << 9,

  // Normalizations. Input 1 is their scale.
  kNormalizesRows = 1U << 10,  // the axes from `axis` on
  kCentres = 1U << 11,         // takes the mean off, and adds input 2

  /// Every element stays where it is.
  kKeepsAxes = kCopies | kCasts | kRounds,
};

struct Operand {
  enum class Role { other, values, scale, block_scale, zero_point, integer_bias, float_bias, float_weights };
  static constexpr std::size_t kOutput = -1;

  Role role = Role::other;
  /// For values, scales and zero points: which data input they belong to, or kOutput. A layer's weight is input 1.
  std::size_t of = 0;
  bool optional = false;
};

/// The position of an operand that an op lacks. No node has an input there.
inline constexpr std::size_t kAbsent = 1U << 30;

/// The positions of a quantized tensor's three parts among a node's inputs.
struct OperandAt {
  std::size_t values;
  std::size_t scale = values + 1;
  std::size_t zero_point = scale + 1;
};

struct LayerOperands {
  OperandAt input, weight, output;
  std::size_t integer_bias, float_bias;
};

struct OpTraits {
  std::string_view op;
  std::string_view domain;
  unsigned traits = 0;
  /// In order. Empty for an op whose operands no pass asks for.
  std::vector<Operand> operands;
  /// For a layer that takes integers without Q and DQ nodes: "qoperator", "dynamic" or "weight-only".
  std::string_view integer_form;
  /// Further inputs come as the last three do.
  bool variadic = false;

  /// How many operands a node with that many inputs has room for.
  std::size_t operand_count(std::size_t inputs) const;
  Operand operand(std::size_t position) const;
  LayerOperands positions() const;
};

std::span<const OpTraits> op_traits();

/// Null for an op without a row.
const OpTraits* traits_of(const Node& node);

/// In whichever domain. An op without a row has no traits and no operands.
const OpTraits& traits_of(std::string_view op);

inline bool has_trait(const Node& node, unsigned any_of) {
  const OpTraits* row = traits_of(node);
  return row && (row->traits & any_of) != 0;
}

/// The row of a layer with an integer form, in whichever domain. Null for another op.
inline const OpTraits* integer_layer(const Node& node) {
  const OpTraits& row = traits_of(node.op());
  return row.integer_form.empty() ? nullptr : &row;
}

}  // namespace qfuse::ir
