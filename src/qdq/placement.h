// Decides which nodes run on integers and which values are quantized. It sees structure only, no data.
//
// Unless it is chosen otherwise, every layer with a constant weight is quantized. Another op with a table row joins
// in when its inputs are 8-bit anyway and its result flows into a layer; anywhere else, rounding it would cost
// accuracy and gain nothing. A target may have fewer such ops, or want every op on integers.
#pragma once

#include <span>
#include <unordered_set>

#include "qdq/layer.h"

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

  std::optional<ElementType> type;      // where it is not the job's
  std::optional<QuantParams> required;  // by the target
  bool centred = false;                 // the target takes no offset here: zero is the middle, or the lowest value
  bool exact = false;                   // a constant of one magnitude, such as an exponent, must keep it to the bit

  bool needs_calibration() const { return !fixed_range && !existing && !required && !measured->constant(); }

  /// Its name in an ActivationPlan: the measured value's, and then "@" and the type, if it has its own.
  std::string key() const;
};

struct Quantizer {
  enum class Readers {
    all,            // the float value never exists, so float nodes and graph outputs get the rounded one too
    integer_nodes,  // the others keep the float value
    listed,         // only `uses`; where the value has a pair already, this one follows it and changes the type
    none,           // the model has this Q or DQ already
  };

  const ir::Value* value;
  std::size_t group;
  Readers readers;
  std::vector<ir::Use> uses;
};

struct FloatNode {
  const ir::Node* node;
  std::string reason;
};

struct Placement {
  std::vector<Layer> layers;
  std::vector<Quantizer> quantizers;
  std::vector<ParamGroup> groups;
  std::unordered_map<const ir::Value*, std::size_t> group_of;  // of a value's first quantizer
  std::unordered_set<const ir::Node*> integer_nodes;
  std::vector<FloatNode> float_nodes;
  bool has_norm_biases = false;  // normalizations on integers take theirs as int32

  /// The names of the values whose ranges must be calibrated, in the order of their groups.
  std::vector<std::string> observed_values() const;
};

struct PlacementOptions {
  /// The float32 data that enters and leaves the graph is quantized too.
  bool integer_io = false;
  ElementType activations = ElementType::uint8;
};

enum class Skips {
  none,
  /// A residual stream that is clamped is the wide part of its block, so in floats it would cost much memory traffic.
  before_clamps,
  all,
};

/// Where a runtime wants its Q and DQ pairs. By default they stand before and after each Conv, and around the ops
/// between two layers.
struct Layout {
  std::string_view runtime;  // for reasons
  /// A layer's result is rounded only if an op on integers reads it, and beside layers only `joining_ops` are such.
  bool only_layer_inputs = false;
  std::span<const std::string_view> joining_ops;
  /// Of a residual Add after a Conv, only the other operand is quantized.
  Skips rounds_skip_input = Skips::none;
  /// A ConvTranspose runs on integers only if its input has no offset.
  bool centres_transposed_input = false;
};

Placement place_quantizers(const ir::Graph& graph, const PlacementOptions& options = {}, const Choices& choices = {},
                           const Layout& layout = {});

}  // namespace qfuse::qdq
