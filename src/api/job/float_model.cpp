#include "api/job/float_model.h"

#include <climits>

#include "api/job/accelerator_ops.h"
#include "api/job/left_in_float.h"
#include "api/job/static_shapes.h"
#include "api/steps.h"
#include "graph/half_precision.h"
#include "graph/hard_gates.h"
#include "graph/listed_axes.h"
#include "graph/names.h"
#include "io/onnx_file.h"
#include "qdq/blocked.h"
#include "qdq/embeddings.h"
#include "qdq/import.h"
#include "qdq/op_table.h"
#include "runtime/fold_constants.h"

namespace qfuse::job {
namespace {

/// An Attention node, or a MatMul of a Softmax, whatever masks and casts lie between. ir::match_attention() takes only
/// the forms that can be fused.
bool attends(const ir::Node& node) {
  constexpr int kLongestWay = 4;
  if (!node.is("MatMul") || node.constant_input(1)) return node.is("Attention");
  const ir::Node* before = node.input(0)->producer();
  for (int step = 0; before && !before->is("Softmax") && step < kLongestWay; ++step) {
    const ir::Value* input = before->input(before->is("Where") ? 2 : 0);
    before = input ? input->producer() : nullptr;
  }
  return before && before->is("Softmax");
}

}  // namespace

FloatModel::FloatModel(const ir::Model& source, const Settings& settings)
    : model(settings.needs_opset_21() && source.opset() < qdq::kFirstBlockedOpset
                ? io::raise_opset(source, qdq::kFirstBlockedOpset)
                : source.clone()),
      half_type(ir::stored_half_type(model)) {
  const bool every_op = settings.runtime().layout == qdq::Layout::every_op;
  const auto may_be_chosen = [&](const ir::Node& node) { return every_op || qdq::find_spec(node) || node.is("LSTM"); };
  input_shapes = checked_shapes(model.graph(), settings.input_shapes);
  ir::name_nodes(model, may_be_chosen);
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { source_ops.emplace(node.display_name(), node.op()); });
  runtime::tidy(model);
  ir::widen_to_float32(model);
  io::widen_declarations(model);
  if (settings.mode == Mode::calibrated) ir::rewrite(model, {ir::cover_all_axes});
  tidy_with_types(model);
  if (settings.mode == Mode::calibrated) ir::rewrite(model, {ir::gather_hard_sigmoid});
  if (every_op) prepare_for_accelerator(model);
  qdq::merge_quantizers(model);
  ir::name_nodes(model, may_be_chosen);
  // Finds an op that the older opset lacks now, and not after the calibration.
  if (target_opset(model, settings) < model.opset()) io::lower_opset(model, target_opset(model, settings));
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { has_attention |= attends(node); });
  if (every_op) return;  // a table is then a constant like any other
  for (const qdq::Table& table : qdq::find_tables(model.graph()))
    tables.push_back({table.value->name(), table.heads.empty() ? "" : table.heads[0]->display_name()});
}

void apply_equalization(FloatModel& source, Recipe& recipe, std::set<std::string>* changed_values) {
  calibrate::Rescaled rescaled = calibrate::rescale(source.model, recipe.equalization);
  for (const std::string& name : rescaled.new_nodes)
    recipe.choices[name] = {Treatment::excluded, {}, kEqualizerReason, true};
  if (changed_values) *changed_values = std::move(rescaled.values);
}

std::int64_t target_opset(const ir::Model& model, const Settings& settings) {
  return std::min<std::int64_t>(model.opset(), settings.max_opset.value_or(INT_MAX));
}

}  // namespace qfuse::job
