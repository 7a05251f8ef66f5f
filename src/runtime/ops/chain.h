// Element-wise float ops that run as one pass: by themselves as the private op Chain, or on the sums of a product.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

using kernels::Link;

inline constexpr std::size_t kMostLinks = 12;

inline bool takes_operand(const Link& link) { return link.kind < Link::Kind::clamp; }
inline bool rounds(const Link& link) { return link.kind >= Link::Kind::to_uint8; }

/// Appends the operands to a node's inputs, and stores the links in its attributes.
void attach_chain(ir::NodeSpec& node, std::span<const Link> links, const ir::Values& operands);

/// Empty for a node without a chain. Their operands are the node's last inputs.
std::vector<Link> links_of(const ir::Node& node);

/// The first link loads. The operands broadcast, and each is float32, or 8-bit if its link has a scale.
Tensor run_links(Call& call, std::span<const Link> links, std::span<const Tensor* const> operands);

/// The same for one link, after `x` is loaded.
Tensor run_link(Call& call, const Tensor& x, const Link& link, const Tensor* operand = nullptr);

/// The chain, if any, that a node applies to the floats of its product.
class ProductChain {
 public:
  explicit ProductChain(Setup& setup);

  /// How many of the call's inputs are the product's own.
  std::size_t own_inputs(const Call& call) const { return call.input_count() - operand_count_; }

  /// Sets the call's output. `multiply(links, output)` computes a result of that shape, whose columns are its last
  /// axis. It gets as many links as suit that layout, and the rest follow in a pass of their own. It may take `fold`
  /// rows as one, if their channels fit a panel.
  void run(Call& call, Shape shape, FunctionRef<void(std::span<const Link>, std::byte*)> multiply,
           std::int64_t fold = 1) const;

  /// The same for a result that is computed already.
  void run_after(Call& call, const Tensor& result) const { finish(call, result, 0, own_inputs(call)); }

 private:
  void finish(Call& call, const Tensor& result, std::size_t link, std::size_t operand) const;

  std::vector<Link> links_;
  std::size_t operand_count_;
};

}  // namespace qfuse::runtime
