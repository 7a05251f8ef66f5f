// What works on a model that is quantized already: converting it, and describing it.
#include "api/model_access.h"
#include "api/steps.h"
#include "graph/half_precision.h"
#include "io/onnx_file.h"
#include "qdq/blocked.h"
#include "qdq/describe.h"
#include "qdq/embeddings.h"
#include "qdq/fusion.h"
#include "qdq/import.h"
#include "qdq/quantizer_nodes.h"

#include "qdq/stored_once.h"
#include "qfuse/qfuse.h"
#include "runtime/fold_constants.h"
#include "runtime/lowering.h"

namespace qfuse {
namespace {

/// Any tool's model as plain QDQ. Folding constants has rounded float weights, and resolved computed biases.
ir::Model normalized(const Model& source) {
  ir::Model model = ModelAccess::ir(source).clone();
  try {
    ir::rewrite(model, {qdq::unfuse});
    tidy_with_types(model);
    ir::rewrite(model, {qdq::unfuse, qdq::drop_redundant_clamp, runtime::move_clamp_behind_quantize,
                        qdq::cancel_requantize, qdq::sink_dequantize, qdq::state_zero_point, runtime::fold_constants});
    qdq::merge_quantizers(model);
    // Fusing turns float biases into int32 and gives weights their zero points, and unfusing keeps that.
    ir::rewrite(model, {qdq::fuse_group});
    ir::rewrite(model, {qdq::unfuse, qdq::unfuse_movement, qdq::localize_dequantize});
    io::infer_types(model);
  } catch (...) {
    rethrow_in(ModelAccess::name(source));
  }
  return model;
}

/// Blocked weights and tables have a standard form, and a packed one for ONNX Runtime.
void restate_blocks(ir::Model& model, Format format) {
  if (format == Format::qoperator) {
    ir::rewrite(model, {qdq::pack_weight});
    return;
  }
  bool packed = false;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    packed = packed || std::holds_alternative<ir::Patch>(qdq::unpack_weight(node)) ||
             std::holds_alternative<ir::Patch>(qdq::unpack_table(node));
  });
  if (!packed) return;
  if (model.opset() < qdq::kFirstBlockedOpset) model = io::raise_opset(model, qdq::kFirstBlockedOpset);
  ir::rewrite(model, {qdq::unpack_weight, qdq::unpack_table});
}

}  // namespace

Model convert(const Model& model, Format format, std::optional<Target> target) {
  if (qdq::forms_in(ModelAccess::ir(model).graph()) == std::vector<std::string>{"float"}) {
    fail_input("{}: expected a quantized model, found a float one; quantizing it needs data", ModelAccess::name(model));
  }
  ir::Model result = normalized(model);
  try {
    restate_blocks(result, format);
  } catch (...) {
    rethrow_in(ModelAccess::name(model));
  }

  apply_format(result, format, result.opset(), qdq::spec_of(target.value_or(Target::onnxruntime)));
  if (const auto half = ir::stored_half_type(ModelAccess::ir(model))) ir::narrow_constants(result, *half);
  qdq::store_constants_once(result);
  return ModelAccess::wrap(std::move(result), ModelAccess::name(model) + ", converted");
}

ModelDescription inspect(const Model& model) {
  ModelDescription description{.forms = qdq::forms_in(ModelAccess::ir(model).graph())};
  qdq::describe(normalized(model), description);
  return description;
}

}  // namespace qfuse
