// Decides which nodes run on integers and which values are quantized. It sees structure only, no data.
//
// Unless it is chosen otherwise, every product with a constant weight is quantized. Another op with a table row joins
// in when its inputs are 8-bit anyway and its result flows into a product; anywhere else, rounding it would cost
// accuracy and gain nothing.
#pragma once

#include <unordered_set>

#include "qdq/product.h"

namespace qfuse::qdq {

/// Values that must share parameters, because only data movement and clamps lie between them.
struct ParamGroup {
  /// A range that must be calibrated is that of this value: the last one before the data fans out, since what a
  /// Relu or a Slice throws away needs no precision.
  const ir::Value* measured = nullptr;
  std::optional<Range> fixed_range;
  std::optional<QuantParams> existing;  // the model's own Q or DQ has decided
  /// What a fused op wants. It is taken unless the values turn out to use only a small part of it.
  std::optional<Range> preferred_range;
  /// For a global average: the group of what is averaged.
  std::optional<std::size_t> averaged;

  bool needs_calibration() const { return !fixed_range && !existing && !measured->constant(); }
};

struct Quantizer {
  enum class Readers {
    all,            // the float value never exists, so float nodes and graph outputs get the rounded one too
    integer_nodes,  // the others keep the float value
    none,           // the model has this Q or DQ already
  };

  const ir::Value* value;
  std::size_t group;
  Readers readers;
};

struct FloatNode {
  const ir::Node* node;
  std::string reason;
};

struct Placement {
  std::vector<Product> products;
  std::vector<Quantizer> quantizers;
  std::vector<ParamGroup> groups;
  std::unordered_map<const ir::Value*, std::size_t> group_of;
  std::unordered_set<const ir::Node*> integer_nodes;
  std::vector<FloatNode> float_nodes;

  /// The names of the values whose ranges must be calibrated, in the order of their groups.
  std::vector<std::string> observed_values() const;
};

/// With `integer_io`, the float32 data that enters and leaves the graph is quantized too.
Placement place_quantizers(const ir::Graph& graph, bool integer_io, const Choices& choices = {});

}  // namespace qfuse::qdq
