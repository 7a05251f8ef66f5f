// What works on a model that is quantized already: converting it, and describing it.
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/half_precision.h"
#include "prepare/copies.h"
#include "qdq/blocked.h"
#include "qdq/describe.h"
#include "qdq/embeddings.h"
#include "qdq/fusion.h"
#include "qdq/import.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"
#include "qfuse/qfuse.h"
#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "targets/target.h"

namespace qfuse {
namespace {

/// Activations get the signedness that the target prefers.
void shift_for(const targets::TargetSpec& target, ir::Model& model) {
  using enum ElementType;
  ir::rewrite(model, {qdq::unfuse_movement});
  const bool wants_signed = target.activation_types[0] == int8;
  qdq::shift_activations(model, wants_signed ? uint8 : int8, wants_signed ? int8 : uint8);
  if (target.takes_activations(uint16)) qdq::shift_activations(model, int16, uint16);
}

/// Any tool's model as plain QDQ. Folding constants has rounded float weights, and resolved computed biases.
ir::Model normalized(const Model& source, const targets::TargetSpec* target = nullptr) {
  ir::Model model = ModelAccess::ir(source).clone();
  on_model(source, [&] {
    ir::rewrite(model, {qdq::unfuse});
    prepare::tidy_with_types(model);
    ir::rewrite(model, {qdq::unfuse, qdq::drop_redundant_clamp, qdq::cancel_requantize});
    if (target) shift_for(*target, model);
    if (!target || target->integer_ops) ir::rewrite(model, {runtime::move_clamp_behind_quantize});
    ir::rewrite(model, {qdq::unfuse, qdq::drop_redundant_clamp, qdq::cancel_requantize, qdq::sink_dequantize,
                        qdq::state_zero_point, runtime::fold_constants});
    qdq::merge_quantizers(model);
    // Fusing turns float biases into int32 and gives weights their zero points, and unfusing keeps that.
    ir::rewrite(model, {qdq::fuse_group});
    ir::rewrite(model, {qdq::unfuse, qdq::unfuse_movement, qdq::localize_dequantize});
    io::infer_types(model);
  });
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
  if (model.opset() < formats::kFirstBlockedOpset) model = io::raise_opset(model, formats::kFirstBlockedOpset);
  ir::rewrite(model, {qdq::unpack_weight, qdq::unpack_table});
}

void expect_accepted(const ir::Model& model, const targets::TargetSpec& target) {
  const std::vector<Finding> findings = targets::audit(model, target.target).findings;
  const auto refused = std::ranges::count(findings, Fault::refused, &Finding::fault);
  if (refused == 0) return;
  const Finding& first = findings[0];
  fail_unsupported("converting is not enough for {}, which would refuse {} \"{}\"{}: {}. The cure: {}", target.title,
                   first.op, first.name, refused > 1 ? text(" and {} more", refused - 1) : "", first.reason,
                   first.cure);
}

}  // namespace

Model convert(const Model& model, Format format, std::optional<Target> target) {
  if (qdq::forms_in(ModelAccess::ir(model).graph()) == std::vector<std::string>{"float"}) {
    fail_input("{}: expected a quantized model, found a float one; quantizing it needs data", ModelAccess::name(model));
  }
  const targets::TargetSpec& spec = targets::spec_of(target.value_or(Target::onnxruntime));
  if (format == Format::qoperator && !spec.integer_ops)
    fail_input("format: the target {} takes no qoperator model", spec.name);
  ir::Model result = normalized(model, target ? &spec : nullptr);
  on_model(model, [&] {
    io::drop_stack_traces(result);
    restate_blocks(result, format);
    if (spec.rounds_every_op()) ir::rewrite(result, {qdq::integer_norm_bias});
    export_model(result, spec, format, result.opset(), ir::stored_half_type(ModelAccess::ir(model)));
    if (target) expect_accepted(result, spec);
  });
  return ModelAccess::wrap(std::move(result), ModelAccess::name(model) + ", converted");
}

ModelDescription inspect(const Model& model) {
  ModelDescription description{.forms = qdq::forms_in(ModelAccess::ir(model).graph())};
  qdq::describe(normalized(model), description);
  return description;
}

}  // namespace qfuse
