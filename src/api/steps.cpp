#include "api/steps.h"

#include "graph/queries.h"
#include "io/functions.h"
#include "io/onnx_file.h"
#include "qdq/blocked.h"
#include "qdq/export.h"
#include "qdq/fusion.h"
#include "qdq/shields.h"
#include "qdq/target_forms.h"
#include "runtime/fold_constants.h"
#include "runtime/ops/random.h"
#include "runtime/registry.h"

namespace qfuse {
namespace {

ir::Outcome fuse_except_max_pool(const ir::Node& node) {
  return node.is("MaxPool") ? ir::no_match : qdq::fuse_group(node);
}

}  // namespace

void tidy_with_types(ir::Model& model) {
  runtime::tidy(model);
  io::infer_types(model);
  runtime::tidy(model);
}

ir::Model executable(const ir::Model& model) {
  ir::Model copy = model.clone();
  io::expand_functions(copy, [](const ir::Node& node) { return runtime::find_op(node) != nullptr; });
  return copy;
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

void apply_format(ir::Model& model, Format format, std::int64_t opset, const qdq::TargetSpec& target) {
  constexpr std::int64_t kFirstOpsetWithIntegerMaxPool = 12;
  qdq::keep_channels_first(model, target.static_shapes);
  if (format == Format::qoperator)
    ir::rewrite(model, {opset < kFirstOpsetWithIntegerMaxPool ? fuse_except_max_pool : qdq::fuse_group});
  if (format == Format::qoperator) ir::rewrite(model, {qdq::pack_weight});
  if (!target.per_channel_matmul) ir::rewrite(model, {qdq::matmul_to_gemm});
  ir::rewrite(model, {qdq::shield_wide_gemm});
  if (!target.integer_bias) ir::rewrite(model, {qdq::float_bias});
  // Some shields serve only ONNX Runtime's speed. The others keep its results right, for whoever tries a file there.
  const bool fuses_groups = target.layout == qdq::Layout::fused_groups;
  if (fuses_groups) ir::rewrite(model, {qdq::untranspose_weight, qdq::shield_weight_only_result});
  if (format == Format::fake_quant) ir::rewrite(model, {qdq::fake_quantize_constant});
  ir::rewrite(model, {qdq::shield_float_pool, qdq::shield_float_weight, qdq::shield_per_axis_activation,
                      qdq::shield_captured_movement});
  if (opset >= qdq::kFirstBlockedOpset) ir::rewrite(model, {qdq::shield_signed_movement});
  if (fuses_groups) ir::rewrite(model, {qdq::shield_float_clamp, qdq::shield_float_result});
}

}  // namespace qfuse
