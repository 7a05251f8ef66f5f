#include "runtime/fold_constants.h"

#include "core/allocation_cap.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "ir/queries.h"
#include "ir/tidy.h"
#include "qdq/folded_weights.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/registry.h"

namespace qfuse::runtime {

ir::Outcome fold_constants(const ir::Node& node) {
  if (node.inputs().empty() || ir::draws_random_numbers(node) || qdq::is_dequantize(node)) return ir::no_match;
  if (std::ranges::count(node.outputs(), nullptr) == std::ssize(node.outputs())) return ir::no_match;
  std::vector<const Tensor*> inputs;
  std::size_t bytes_before = 0, bytes_after = 0;
  for (const ir::Value* input : node.inputs()) {
    if (input && !input->constant()) return ir::no_match;
    inputs.push_back(input ? input->constant() : nullptr);
    bytes_before += input ? input->constant()->byte_size() : 0;
  }

  std::vector<Tensor> results;
  try {
    // A result that would be declined below for its size is not worth computing. Ops may work in wider types.
    constexpr std::size_t kFreeBytes = std::size_t{64} << 20, kWorkingGrowth = 32;
    const AllocationCap cap(kWorkingGrowth * bytes_before + kFreeBytes);
    results = evaluate(node, inputs);
  } catch (const Error& error) {
    // Left for the executor to report, since the node may lie in a branch that never runs.
    return ir::Declined{error.what()};
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (node.output(i) && bits_of(results[i].type()) == 0) return ir::Declined{"its result is no tensor"};
    bytes_after += results[i].byte_size();
  }
  // Widening a weight to float32 is let through, since the weight can then be quantized.
  constexpr std::size_t kFreeGrowth = std::size_t{64} * 1024, kWidening = 4;
  if (bytes_after > kWidening * bytes_before + kFreeGrowth) return ir::Declined{"its result would enlarge the model"};
  ir::Patch patch;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!node.output(i)) continue;
    for (const Tensor* input : inputs) results[i] = input ? stored_like(*input, results[i]) : results[i];
    patch.make_constant(*node.output(i), results[i]);
  }
  return patch;
}

void tidy(ir::Model& model) {
  std::vector<ir::Rule> rules(std::begin(ir::kTidyRules), std::end(ir::kTidyRules));
  rules.insert(rules.end(), {qdq::unfold_weight, fold_constants});
  ir::rewrite(model, rules);
}

}  // namespace qfuse::runtime
