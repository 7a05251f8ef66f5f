// What works on a model that is quantized already: converting it, and describing it.
#include "api/model_access.h"
#include "api/steps.h"
#include "graph/half_precision.h"
#include "io/onnx_file.h"
#include "qdq/describe.h"
#include "qdq/fusion.h"
#include "qdq/import.h"
#include "qdq/quantizer_nodes.h"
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

}  // namespace

Model convert(const Model& model, Format format) {
  if (qdq::forms_in(ModelAccess::ir(model).graph()) == std::vector<std::string>{"float"}) {
    fail_input("{}: expected a quantized model, found a float one; quantizing it needs data", ModelAccess::name(model));
  }
  ir::Model result = normalized(model);
  apply_format(result, format, result.opset());
  if (const auto half = ir::stored_half_type(ModelAccess::ir(model))) ir::narrow_constants(result, *half);
  return ModelAccess::wrap(std::move(result), ModelAccess::name(model) + ", converted");
}

ModelDescription inspect(const Model& model) {
  ModelDescription description{.forms = qdq::forms_in(ModelAccess::ir(model).graph())};
  qdq::describe(normalized(model), description);
  return description;
}

}  // namespace qfuse
