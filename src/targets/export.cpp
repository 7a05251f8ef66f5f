#include "qdq/export.h"
#include "io/onnx_file.h"
#include "ir/half_precision.h"
#include "qdq/blocked.h"
#include "qdq/folded_weights.h"
#include "qdq/fusion.h"
#include "qdq/stored_once.h"
#include "targets/onnxruntime/workarounds.h"
#include "targets/target.h"

namespace qfuse::targets {
namespace {

ir::Outcome fuse_except_max_pool(const ir::Node& node) {
  return node.is("MaxPool") ? ir::no_match : qdq::fuse_group(node);
}

}  // namespace

// Every file is tried in ONNX Runtime, so every target gets the workarounds that keep its results right there.
void export_model(ir::Model& model, const TargetSpec& target, Format format, std::int64_t opset,
                  std::optional<ElementType> half_type) {
  namespace ort = onnxruntime;
  constexpr std::int64_t kFirstOpsetWithIntegerMaxPool = 12;
  ir::rewrite(model, {qdq::fold_weight});
  ort::keep_channels_first(model, target.static_shapes);
  if (format == Format::qoperator) {
    ir::rewrite(model, {opset < kFirstOpsetWithIntegerMaxPool ? fuse_except_max_pool : qdq::fuse_group});
    ir::rewrite(model, {qdq::pack_weight});
  }
  ir::rewrite(model, target.forms);
  if (target.static_shapes) io::infer_types(model);  // the later rules go by the ranks of the new values
  ir::rewrite(model, {ort::transpose_wide_gemm});
  if (format == Format::fake_quant) ir::rewrite(model, {qdq::fake_quantize_constant});
  ir::rewrite(model, {ort::separate_float_pool, ort::separate_float_weight, ort::separate_float8_clamp,
                      ort::separate_per_axis_activation, ort::separate_captured_movement});
  if (opset >= formats::kFirstBlockedOpset) ir::rewrite(model, {ort::separate_signed_movement});
  ir::rewrite(model, target.speed_workarounds);
  if (half_type) ir::narrow_constants(model, *half_type);
  qdq::store_constants_once(model);
  ort::localize_weights(model);  // a constant that two subgraphs now share is saved outside them
  model.compact();
}

}  // namespace qfuse::targets
