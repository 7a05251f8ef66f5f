// Rare forms of ops, written in the plain ones that every runtime has. Each is exact, and is for a float model.
#pragma once

#include "core/convert.h"
#include "ir/rewrite.h"

namespace qfuse::targets {

/// Adds the steps that take a node's place.
class Steps {
 public:
  explicit Steps(const ir::Node& node) : node_(node) {}

  /// The result has the element type of the node's first input.
  const ir::Value* add(const char* op, ir::Values inputs, ir::Attributes attributes = {});
  const ir::Value* constant(Tensor tensor);
  const ir::Value* list(const Shape& values) { return constant(vector_tensor(values)); }
  const ir::Value* slice(const ir::Value* value, std::int64_t axis, std::int64_t begin, std::int64_t end,
                         std::int64_t step = 1);

  /// The last step takes over the node's first output, and its name unless another step has that.
  ir::Patch finish() &&;

  /// The step that was added last is the one that rules and reports know by the node's name.
  void stands_for_node();

  ir::Patch& patch() { return patch_; }

 private:
  const ir::Node& node_;
  ir::Patch patch_;
  std::vector<ir::NodeSpec> steps_;
  bool named_ = false;
};

/// Max(x, x), which changes nothing, and which runtimes neither drop nor look through.
const ir::Value* barrier(const ir::Value* value, ir::Patch& patch);
bool is_barrier(const ir::Node* node);

bool is_dilated(const ir::Node& node);

/// A Pad that wraps around -> Slices and a Concat for each axis.
ir::Outcome unwrap_pad(const ir::Node& pad);

/// A MaxPool or AveragePool with dilations and no padding -> one Slice for each tap of each axis.
ir::Outcome slice_dilated_pool(const ir::Node& pool);

/// The same for a MaxPool of three axes or more.
ir::Outcome slice_deep_pool(const ir::Node& pool);

/// For a Conv or ConvTranspose: zeros between the taps do what dilations do.
ir::Outcome spread_taps(const ir::Node& layer);

/// An unsorted TopK may give any order, so it may as well be sorted.
ir::Outcome sort_top_k(const ir::Node& top);

}  // namespace qfuse::targets
