#include "prepare/copies.h"

#include <algorithm>
#include <unordered_set>

#include "data/decoder_past.h"
#include "io/functions.h"
#include "io/onnx_file.h"
#include "ir/extract.h"
#include "ir/fused_ops.h"
#include "ir/queries.h"
#include "prepare/attention_bodies.h"
#include "qdq/op_table.h"
#include "runtime/fold_constants.h"
#include "runtime/ops/random.h"
#include "runtime/registry.h"

namespace qfuse::prepare {

void tidy_with_types(ir::Model& model) {
  runtime::tidy(model);
  io::infer_types(model);
  runtime::tidy(model);
}

void open_fused_ops(ir::Model& model) {
  const std::int64_t opset = ir::opset_for_opening(model.graph());
  if (opset == 0) return;
  if (model.opset() < opset) model = io::raise_opset(model, opset);
  ir::rewrite(model, {ir::open_fused_op});
  io::infer_types(model);
}

ir::Model executable(const ir::Model& model) {
  ir::Model copy = model.clone();
  open_fused_ops(copy);
  const auto is_known = [](const ir::Node& node) { return runtime::find_op(node) != nullptr; };
  write_out_attention(copy, is_known);
  io::expand_functions(copy, is_known);
  return copy;
}

ir::Model differentiable(ir::Model model) {
  write_out_attention(model, [](const ir::Node&) { return false; });
  return model;
}

ir::Model repeatable(const ir::Model& model) {
  ir::Model copy = executable(model);
  ir::for_each_node(copy.graph(), [&](const ir::Node& node) {
    if (!ir::draws_random_numbers(node)) return;
    ir::Attributes attributes = node.spec().attributes;
    attributes[runtime::kPinnedTo] = node.display_name();
    copy.set_attributes(node, std::move(attributes));
  });
  return copy;
}

ir::Model without_caches(ir::Model model) {
  const ir::Values caches = data::cache_outputs(model.graph());
  ir::Values outputs = model.graph().outputs();
  std::erase_if(outputs, [&](const ir::Value* output) { return std::ranges::count(caches, output) > 0; });
  model.set_graph_outputs(model.graph(), outputs);
  return model;
}

ir::Model without_ml_head(const ir::Model& model) {
  ir::Model copy = model.clone();
  std::unordered_set<const ir::Value*> in_head;
  const auto is_in_head = [&](const ir::Value* value) { return in_head.contains(value); };
  ir::Values outputs = copy.graph().outputs();
  for (const ir::Node& node : copy.graph().nodes()) {
    const ir::Values inputs = ir::variable_inputs(node);
    if (node.domain() != "ai.onnx.ml" && std::ranges::none_of(inputs, is_in_head)) continue;
    if (has_role(node, qdq::Role::layer)) return copy;
    std::ranges::copy_if(node.outputs(), std::inserter(in_head, in_head.end()), std::identity());
    std::ranges::copy_if(inputs, std::back_inserter(outputs), [&](const ir::Value* input) {
      return input->producer() && !is_in_head(input) && std::ranges::count(outputs, input) == 0;
    });
  }
  std::erase_if(outputs, is_in_head);
  if (in_head.empty() || outputs.empty()) return copy;
  copy.set_graph_outputs(copy.graph(), outputs);
  copy.prune();
  return copy;
}

}  // namespace qfuse::prepare
