// ONNX Runtime's WebGPU provider, as browsers have it. It rounds no activations, and has kernels for packed weights.
#include "ir/queries.h"
#include "qdq/blocked.h"
#include "targets/onnxruntime/optimizer.h"
#include "targets/operands.h"

namespace qfuse::targets::webgpu {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8}, kWeights[] = {int8, int4};

/// At the level that the CPU gains from, the GPU rounds 128 inputs to one scale, which an outlier among them ruins.
ir::Outcome multiply_in_float(const ir::Node& product) {
  if (!product.is("MatMulNBits", ir::kMicrosoft) || product.integer("accuracy_level", 0) == 0) return ir::no_match;
  ir::NodeSpec spec = product.spec();
  spec.attributes.erase("accuracy_level");
  return ir::replacement_node(std::move(spec));
}

constexpr ir::Rule kForms[] = {qdq::pack_weight, multiply_in_float};

/// Only for what quantizing brings. The float model's own ops run where they did.
Verdict judge(const ir::Node& node) {
  if (is_any_of(node, {"MatMulNBits", "GatherBlockQuantized"}, ir::kMicrosoft)) return std::nullopt;
  if (qdq::is_quantize(node) || is_fused_op(node) || is_dynamic_or_packed_op(node))
    return refused("WebGPU has no kernel for integer activations, so it runs on the CPU");
  const ElementType type = node.input(0) ? node.input(0)->type.element : undefined;
  if (node.is("Gather") && (type == int8 || type == uint8))
    return refused("WebGPU gathers no bytes, so it runs on the CPU");
  return std::nullopt;
}

void check(ir::Model& model, Report& report) {
  onnxruntime::resolve_constants(model);
  report.judge_nodes(model.graph(), judge);
}

}  // namespace

extern const TargetSpec kSpec;
const TargetSpec kSpec{.target = Target::webgpu,
                       .name = "webgpu",
                       .title = "WebGPU",
                       .activation_types = kActivations,
                       .weight_types = kWeights,
                       .weights_only = true,
                       .has_cpu_beside = true,
                       .gathers_integers = false,
                       .folds_weights = true,
                       .computes_in_half = true,
                       .forms = kForms,
                       .audit = check};

}  // namespace qfuse::targets::webgpu
