// Exporters compute each layer's shapes anew, in a dozen small nodes. For one token those cost as much as the layer, so
// the executor works them out once, as sums of the lengths of other tensors.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::runtime {

/// A constant plus some multiples of lengths.
struct SizeSum {
  struct Term {
    const ir::Value* value;
    std::int64_t axis;
    std::int64_t factor = 1;

    bool operator==(const Term&) const = default;
  };

  std::int64_t constant = 0;
  std::vector<Term> terms;

  bool operator==(const SizeSum&) const = default;
};

/// Whether it is a Shape of all axes. A host may have written out the default start.
bool gives_whole_shape(const ir::Node& node);

SizeSum length_of(const ir::Value& value, std::int64_t axis);

/// The elements of a scalar or short vector of int64. Empty unless all are known.
std::vector<SizeSum> sizes_in(const ir::Value* value);

/// A node that computes such sizes from others -> a constant, or the private op Sizes, which reads the lengths itself.
ir::Outcome gather_sizes(const ir::Node& node);

/// Of the small nodes that each layer repeats, keeps the first.
void merge_repeated_nodes(ir::Model& model);

}  // namespace qfuse::runtime
