#include "pipeline/float_model.h"

#include <climits>

#include "data/decoder_past.h"
#include "io/functions.h"
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/half_precision.h"
#include "ir/known_shapes.h"
#include "ir/listed_axes.h"
#include "ir/names.h"
#include "ir/patterns.h"
#include "ir/queries.h"
#include "ir/tidy.h"
#include "pipeline/left_in_float.h"
#include "prepare/copies.h"
#include "prepare/shape_arithmetic.h"
#include "prepare/static_shapes.h"
#include "qdq/embeddings.h"
#include "qdq/import.h"
#include "qdq/op_table.h"
#include "runtime/fold_constants.h"

namespace qfuse::pipeline {
namespace {

calibrate::Rescaled with_float_nodes(calibrate::Rescaled changes, FloatModel& source, Recipe& recipe) {
  for (const std::string& name : changes.new_nodes) {
    recipe.choices[name] = {Treatment::excluded, {}, kEqualizerReason, true};
    source.equalizers.insert(name);
  }
  return changes;
}

}  // namespace

FloatModel::FloatModel(const Model& source, const Settings& settings)
    : original(source),
      model(settings.needs_opset_21() && ModelAccess::ir(source).opset() < formats::kFirstBlockedOpset
                ? io::raise_opset(ModelAccess::ir(source), formats::kFirstBlockedOpset)
                : ModelAccess::ir(source).clone()),
      half_type(ir::stored_half_type(model)) {
  const bool every_op = settings.runtime().rounds_every_op();
  const auto may_be_chosen = [&](const ir::Node& node) {
    return every_op || qdq::find_spec(node) || ir::is_any_of(node, {"LSTM", "GRU", "RNN", "Einsum"});
  };
  if (model.opset() > io::newest_opset())
    fail_unsupported("it has opset {}, and qfuse quantizes those up to {}", model.opset(), io::newest_opset());
  io::drop_stack_traces(model);
  if (settings.restates_ops) prepare::open_fused_ops(model);
  input_shapes = prepare::checked_shapes(model.graph(), settings.input_shapes);
  ir::name_nodes(model, may_be_chosen);
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { source_ops.emplace(node.display_name(), node.op()); });
  runtime::tidy(model);
  if (settings.restates_ops && settings.runtime().takes) {
    io::infer_types(model);
    // The body of Range is a Loop, which no longer folds once the shapes are known.
    const auto stays = [&](const ir::Node& node) { return node.is("Range") || settings.runtime().takes(node); };
    // A body branches on its op's attributes. What follows from those must be folded, or it would be rounded.
    for (bool is_open = io::expand_functions(model, stays); is_open; is_open = ir::inline_constant_ifs(model))
      prepare::tidy_with_types(model);
  }
  ir::widen_to_float32(model);
  io::widen_declarations(model);
  if (settings.mode == Mode::calibrated) ir::rewrite(model, {ir::cover_all_axes});
  prepare::tidy_with_types(model);
  if (settings.mode == Mode::calibrated) ir::rewrite(model, {ir::gather_hard_sigmoid});
  if (settings.runtime().prepare) settings.runtime().prepare(model);
  if (settings.restates_ops && settings.runtime().restate) {
    settings.runtime().restate(model);
    io::infer_types(model);
  }
  qdq::merge_quantizers(model);
  // Now, since inference does not see through a packed op.
  if (settings.packs && !data::cache_outputs(model.graph()).empty()) prepare::simplify_shape_arithmetic(model);
  ir::name_nodes(model, may_be_chosen);
  // Finds an op that the older opset lacks now, and not after the calibration.
  if (target_opset(model, settings) < model.opset()) io::lower_opset(model, target_opset(model, settings));
  has_attention = ir::has_attention(model.graph());
  if (every_op) return;  // a table is then a constant like any other
  for (const qdq::Table& table : qdq::find_tables(model.graph())) {
    TableName& name = tables.emplace_back(TableName{table.value->name()});
    std::ranges::transform(table.heads, std::back_inserter(name.heads), &ir::Node::display_name);
  }
}

FloatModel prepared(const Model& model, const Settings& settings) {
  return on_model(model, [&] { return FloatModel(model, settings); });
}

calibrate::Rescaled apply_equalization(FloatModel& source, Recipe& recipe) {
  source.equalizers.clear();
  return with_float_nodes(calibrate::rescale(source.model, recipe.equalization), source, recipe);
}

calibrate::Rescaled apply_rotations(FloatModel& source, Recipe& recipe) {
  return with_float_nodes(calibrate::rotate(source.model, recipe.rotations), source, recipe);
}

std::int64_t target_opset(const ir::Model& model, const Settings& settings) {
  return std::min<std::int64_t>(
      {model.opset(), settings.max_opset.value_or(INT_MAX), settings.runtime().newest_opset.value_or(INT_MAX)});
}

}  // namespace qfuse::pipeline
