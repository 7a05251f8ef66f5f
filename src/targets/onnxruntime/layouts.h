// How ONNX Runtime lays images out. Its float Convs want the channels in blocks, and its integer ones want them last.
// Either layout spreads through the ops that do not mind, and changing it takes a pass over the tensor.
#pragma once

#include <unordered_set>

#include "targets/timing.h"

namespace qfuse::targets::onnxruntime {

enum class ConvKind {
  blocked,
  depthwise,  // blocked too
  stem,       // reads few plain channels, and writes blocks
  plain,
};

/// The shapes in a graph, and its layouts if it ran all in float, or all on integers.
class Layouts {
 public:
  /// `block` is the number of floats in a vector.
  Layouts(const TimedGraph& timed, std::int64_t block);

  /// Empty for a value that is not known.
  const Shape& shape_of(const ir::Value* value) const;
  double size_of(const ir::Value* value) const;
  /// The pixels of an image, or the rows of a matrix.
  double rows_of(const ir::Value* value, bool is_image) const;
  /// How often the node runs: never, if it is folded on loading.
  double count_of(const ir::Node& node) const;

  ConvKind kind_of(const ir::Node& conv) const;
  bool is_blocked(const ir::Value* value) const { return blocked_.contains(value); }
  bool reads_blocks(const ir::Node& node) const { return block_readers_.contains(&node); }
  bool is_channels_last(const ir::Value* value) const { return channels_last_.contains(value); }

 private:
  bool keeps_blocks(const ir::Node& node) const;
  bool keeps_channels_last(const ir::Node& node) const;

  const Extents& extents_;
  std::int64_t block_;
  std::unordered_set<const ir::Value*> folded_, blocked_, channels_last_;
  std::unordered_set<const ir::Node*> block_readers_;
};

}  // namespace qfuse::targets::onnxruntime
