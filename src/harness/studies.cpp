#include "harness/studies.h"

#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/half_precision.h"
#include "ir/tidy.h"
#include "prepare/copies.h"
#include "qdq/channel_regions.h"
#include "qdq/import.h"
#include "runtime/fold_constants.h"

namespace qfuse::harness {
namespace {

ir::Outcome name_node(const ir::Node& node) {
  if (!node.name().empty() || node.display_name().empty() || !node.subgraphs().empty()) return ir::no_match;
  ir::NodeSpec spec = node.spec();
  spec.name = node.display_name();
  return ir::replacement_node(std::move(spec));
}

ir::Values in_order_of(const ir::Values& wanted, const ir::Values& offered) {
  std::unordered_map<std::string_view, const ir::Value*> by_name;
  for (const ir::Value* value : offered) by_name.emplace(value->name(), value);
  ir::Values ordered;
  for (const ir::Value* value : wanted) {
    const auto found = by_name.find(value->name());
    if (found == by_name.end()) fail_input("it has no input or output \"{}\", as the reference has", value->name());
    ordered.push_back(found->second);
  }
  return ordered;
}

/// Tidy, and with the reference's inputs and outputs in the reference's order.
ir::Model aligned(const Model& source, const Model& reference) {
  ir::Model model = ModelAccess::ir(comparable(source)).clone();
  const ir::Graph& ports = ModelAccess::ir(reference).graph();
  if (model.graph().inputs().size() != ports.inputs().size()) fail_input("its inputs are not the reference's");
  if (ports.inputs().size() > 1)
    model.set_graph_inputs(model.graph(), in_order_of(ports.inputs(), model.graph().inputs()));
  model.set_graph_outputs(model.graph(), in_order_of(ports.outputs(), model.graph().outputs()));
  ir::spell_out_old_defaults(model);
  runtime::tidy(model);
  return model;
}

ir::Model as_float_ops(ir::Model model) {
  ir::rewrite(model, {qdq::unfuse});
  ir::widen_to_float32(model);
  io::widen_declarations(model);
  prepare::tidy_with_types(model);
  ir::rewrite(model, {qdq::unfuse, qdq::unfuse_movement});
  qdq::merge_quantizers(model);
  qdq::drop_padded_channels(model);
  return model;
}

}  // namespace

Model comparable(const Model& model) {
  ir::Model named = ModelAccess::ir(model).clone();
  ir::rewrite(named, {name_node});
  on_model(model, [&] { named = prepare::repeatable(named); });
  return ModelAccess::wrap(std::move(named), ModelAccess::name(model));
}

template <class Study, class Action>
void CandidateStudies::attempt(std::optional<Study>& study, Action action) {
  try {
    action();
  } catch (const Error& error) {
    study.reset();
    const bool of_layers = std::is_same_v<Study, LayerStudy>;
    warnings_.push_back(text("{} not measured: {}", of_layers ? "the layers were" : "saturation was", error.what()));
  }
}

CandidateStudies::CandidateStudies(const Model& reference, SharedReference& shared, const Model& candidate,
                                   const CompareOptions& options)
    : samples_left_(options.layer_samples) {
  attempt(saturation_, [&] { saturation_.emplace(aligned(candidate, reference), options.run); });
  if (options.layer_samples == 0) return;
  attempt(layers_, [&] {
    if (!shared) shared.emplace(as_float_ops(aligned(reference, reference)), options.run);
    layers_.emplace(*shared, as_float_ops(aligned(candidate, reference)), options);
  });
}

void CandidateStudies::add(const std::vector<Tensor>& inputs, std::span<const Tensor> expected,
                           std::span<const Tensor> found) {
  if (samples_left_ == 0) return;
  --samples_left_;
  if (layers_) attempt(layers_, [&] { layers_->add(inputs); });
  if (saturation_) attempt(saturation_, [&] { saturation_->add(inputs, expected, found); });
}

void CandidateStudies::finish(Comparison& comparison) {
  if (layers_) attempt(layers_, [&] { layers_->finish(comparison); });
  if (saturation_) comparison.saturation = saturation_->result();
  comparison.saturation.checked = saturation_.has_value();
  std::ranges::copy(warnings_, std::back_inserter(comparison.warnings));
}

}  // namespace qfuse::harness
