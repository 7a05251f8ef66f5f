#include "runtime/registry.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/sequence.h"

namespace qfuse::runtime {
namespace {

bool holds_halves(const Tensor* tensor) { return tensor && is_half(tensor->type()); }

bool takes_any_value(const ir::Node& node) {
  const auto has_it = [&](std::span<const OpEntry> family) {
    return std::ranges::count(family, node.op(), &OpEntry::op) > 0;
  };
  return node.is("Identity") || has_it(control_flow_ops()) || has_it(sequence_ops());
}

/// An op may mix types, as LayerNormalization does with its moments, so an output that is known to be float32 stays so.
void run_in_float32(const Operator& run, const std::vector<bool>& stays_wide, ElementType half, Call& call) {
  std::vector<const Tensor*> inputs(call.inputs().begin(), call.inputs().end());
  std::vector<Tensor> widened(inputs.size()), outputs(call.output_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (holds_halves(inputs[i])) inputs[i] = &(widened[i] = converted(*inputs[i], ElementType::float32));
  }
  Call inner(call.resources(), inputs, outputs);
  run(inner);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool rounds = outputs[i].type() == ElementType::float32 && !stays_wide[i];
    call.set_output(rounds ? converted(outputs[i], half) : outputs[i], i);
  }
}

/// One wrapper does both, since each is a miss in the cache once a large model's weights have passed through it.
Operator with_checked_inputs(const ir::Node& node, Operator run, bool needs_tensors, bool needs_float32) {
  std::vector<bool> stays_wide;
  for (const ir::Value* output : node.outputs())
    stays_wide.push_back(output && output->type.element == ElementType::float32);
  return [=, run = std::move(run)](Call& call) {
    for (const Tensor* input : call.inputs()) {
      if (input && needs_tensors && (is_sequence(*input) || is_nothing(*input))) expect_tensor(*input);
    }
    const auto half = needs_float32 ? std::ranges::find_if(call.inputs(), holds_halves) : call.inputs().end();
    half == call.inputs().end() ? run(call) : run_in_float32(run, stays_wide, (*half)->type(), call);
  };
}

}  // namespace

const std::vector<OpEntry>& all_ops() {
  static const auto entries = [] {
    std::vector<OpEntry> all;
#define QFUSE_ADD_FAMILY(family) std::ranges::copy(family##_ops(), std::back_inserter(all));
    QFUSE_OP_FAMILIES(QFUSE_ADD_FAMILY)
#undef QFUSE_ADD_FAMILY
    return all;
  }();
  return entries;
}

const OpEntry* find_op(const ir::Node& node) {
  static const auto entries = [] {
    std::map<std::pair<std::string_view, std::string_view>, const OpEntry*> by_name;
    for (const OpEntry& entry : all_ops())
      ensure(by_name.try_emplace({entry.op, entry.domain}, &entry).second, "each op is listed once");
    return by_name;
  }();
  const auto found = entries.find({node.op(), node.domain()});
  return found == entries.end() ? nullptr : found->second;
}

Operator create_operator(const ir::Node& node, const SubgraphFactory& subgraphs, KeptByNode* shared) {
  const OpEntry* entry = find_op(node);
  if (!entry) fail_unsupported("this op is not supported");
  if (node.outputs().empty()) fail_input("it has no output");
  for (std::size_t index = entry->max_outputs; index < node.outputs().size(); ++index) {
    if (node.output(index)) fail_unsupported("output {} is not supported", index);
  }
  KeptByNode own;
  Setup setup(node, subgraphs, shared ? *shared : own);
  Operator result = entry->create(setup);
  setup.expect_all_read();
  return with_checked_inputs(node, std::move(result), !takes_any_value(node), !entry->takes_half);
}

std::vector<Tensor> evaluate(const ir::Node& node, std::span<const Tensor* const> inputs) {
  Resources resources{kernels::Context(kernels::find_isa("scalar"))};
  std::vector<Tensor> outputs(node.outputs().size());
  Call call(resources, inputs, outputs);
  create_operator(node)(call);
  return outputs;
}

}  // namespace qfuse::runtime
