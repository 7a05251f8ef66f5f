#include "core/convert.h"
#include "data/decoder_past.h"
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/half_precision.h"
#include "ir/names.h"
#include "ir/queries.h"
#include "pipeline/assembly.h"
#include "pipeline/fingerprint.h"
#include "pipeline/plan_access.h"
#include "pipeline/steps.h"
#include "pipeline/warnings.h"
#include "prepare/shape_arithmetic.h"
#include "prepare/static_shapes.h"
#include "qdq/export.h"
#include "qdq/narrow_storage.h"
#include "qdq/stored_once.h"
#include "targets/target.h"

namespace qfuse::pipeline {
namespace {

PlanAccess::Contents plan_of(const FloatModel& source, Settings settings, Recipe recipe) {
  PlanAccess::Contents plan{"the plan", fingerprint_of(ModelAccess::ir(source.original)), std::move(settings),
                            std::move(recipe)};
  if (!plan.settings.restates_ops) plan.fingerprint = as_in_first_release(plan.fingerprint);
  plan.settings.progress = {};
  plan.settings.share_done = {};
  plan.settings.deadline = Deadline();
  plan.settings.metric = {};
  plan.settings.input_shapes = source.input_shapes;
  plan.settings.input_shapes.merge(plan.recipe.input_shapes);
  const qdq::Placement placement = plan.settings.place(source.model.graph(), plan.recipe.choices);
  for (const qdq::Quantizer& quantizer : placement.quantizers) {
    qdq::ParamGroup group = placement.groups[quantizer.group];
    const std::string key = group.key();
    if (std::exchange(group.measured, quantizer.value) != quantizer.value) plan.sharers[key].push_back(group.key());
  }
  return plan;
}

void fix_shapes(ir::Model& built, const FloatModel& source, const Settings& settings, Outcome& outcome) {
  prepare::InputShapes shapes = source.input_shapes;
  shapes.insert(outcome.recipe.input_shapes.begin(), outcome.recipe.input_shapes.end());
  const bool needed = settings.runtime().static_shapes;
  if (const ir::Value* input = needed ? prepare::free_input(built.graph(), shapes) : nullptr)
    fail_input("{} needs static shapes: give input \"{}\" one with --input-shape", settings.runtime().title,
               input->name());
  if (!needed && shapes.empty()) return;
  const std::vector<std::string> lost_branches = prepare::fix_shapes(built, shapes);
  if (lost_branches.empty()) return;
  std::ranges::copy(lost_branches, std::back_inserter(outcome.report.warnings));
  const auto nodes = ir::nodes_by_name(built.graph());
  std::erase_if(outcome.report.float_nodes, [&](const FloatNode& node) { return !nodes.contains(node.name); });
}

/// Rotary attention has the cosine and sine of each position, megabytes that lose nothing notable in 16 bits.
void halve_angles(ir::Model& model) {
  for (const ir::Value* value : qdq::constants_in(model.graph())) {
    const Tensor& angles = *value->constant();
    const auto is_rotary = [](const ir::Use& use) {
      return ir::is_any_of(*use.node, {"GroupQueryAttention", "RotaryEmbedding"}, ir::kMicrosoft);
    };
    if (angles.type() == ElementType::float32 && angles.rank() == 2 && std::ranges::all_of(value->uses(), is_rotary))
      ir::store_behind_cast(model, *value, converted(angles, ElementType::float16));
  }
  model.prune();
}

/// Gives the model the target's forms. Returns what its file holds, if that differs.
std::optional<ir::Model> finish(ir::Model& built, const FloatModel& source, const Settings& settings) {
  const bool stays_half = settings.runtime().computes_in_half && source.half_type == ElementType::float16 &&
                          settings.max_opset.value_or(io::kFirstHalfScaleOpset) >= io::kFirstHalfScaleOpset;
  export_model(built, settings.runtime(), settings.format, target_opset(built, settings),
               stays_half ? std::nullopt : source.half_type);
  if (stays_half) io::narrow_to_half(built, ir::float32_results(ModelAccess::ir(source.original)));
  if (settings.packs) halve_angles(built);
  const std::int64_t opset = target_opset(built, settings);
  std::optional<ir::Model> stored;
  if (opset < built.opset()) stored = io::lower_opset(built, opset);
  if (settings.is_sized() && settings.stores_odd_bits()) {
    if (!stored) stored = built.clone();
    qdq::store_narrowly(*stored);
  }
  return stored;
}

std::vector<BitCount> count_bits(const FloatModel& source, const Settings& settings, const qdq::Choices& choices) {
  std::map<int, std::uint64_t> counts;
  const auto add = [&](const std::string& node, std::uint64_t weights, int usual_bits) {
    const std::vector<formats::BlockPart> parts = qdq::choice_for(choices, node).parts;
    std::int64_t channels = 0;
    for (const formats::BlockPart& part : parts) channels += part.channels;
    for (const formats::BlockPart& part : parts) counts[part.format.code_bits()] += weights / channels * part.channels;
    if (parts.empty() && qdq::choice_for(choices, node).treatment != Treatment::excluded) counts[usual_bits] += weights;
  };
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    const formats::WeightFormat format = settings.weight_format(layer, choices);
    add(layer.name(), layer.weight().size(), format.used_bits > 0 ? format.used_bits : format.number().bits());
  }
  for (const TableName& name : source.tables) {
    const ir::Value& table = *source.model.find_value(name.value);
    if (name.heads.empty()) add(table.uses()[0].node->display_name(), table.constant()->size(), 8);
  }
  std::vector<BitCount> bits;
  bits.reserve(counts.size());
  for (const auto& [width, weights] : counts) bits.push_back({width, weights});
  return bits;
}

Model built_model(const FloatModel& source, const Settings& settings, Outcome& outcome) {
  QuantizeReport& report = outcome.report;
  Assembly assembly(source, settings, outcome.recipe);
  if (settings.progress) settings.progress("Building", 0, 2);
  assembly.insert_weights(outcome.recipe.weights);
  if (settings.progress) settings.progress("Building", 1, 2);
  report.float_nodes = std::move(assembly.float_nodes);
  report.quantized_products = assembly.quantized_layers;
  report.quantized_tables = assembly.quantized_tables;

  ir::Model& built = assembly.model;
  if (outcome.recipe.quick_forms && settings.chooses_by_time()) settings.runtime().use_quick_forms(built);
  if (outcome.recipe.quick_forms && !data::cache_outputs(built.graph()).empty())
    prepare::simplify_shape_arithmetic(built);
  fix_shapes(built, source, settings, outcome);
  if (settings.integer_io) {
    for (const auto& [name, is_input, params] : qdq::expose_integer_ports(built))
      report.integer_ports.push_back({name, is_input, params.type, params.scale(), params.zero_point()});
  }
  std::optional<ir::Model> stored = finish(built, source, settings);

  report.opset = static_cast<int>(target_opset(built, settings));
  report.float_bytes = io::saved_size(ModelAccess::ir(source.original));
  report.quantized_bytes = io::saved_size(stored ? *stored : built);
  if (settings.is_sized()) report.bits = count_bits(source, settings, outcome.recipe.choices);
  if (settings.packs) report.unpacked_bytes = io::saved_size(built);
  if (settings.deadline.has_cut()) report.warnings.emplace_back(kCutShort);
  if (settings.progress) settings.progress("Building", 2, 2);
  warn_of_form(report, built, settings);
  if (settings.mode == Mode::dynamic) warn_of_convolutions(report, source);
  return ModelAccess::wrap(std::move(built), ModelAccess::name(source.original) + ", quantized", std::move(stored));
}

}  // namespace

QuantizeResult build(const FloatModel& source, const Settings& settings, Outcome outcome) {
  Model model = on_model(source.original, [&] { return built_model(source, settings, outcome); });
  return {std::move(model), std::move(outcome.report),
          PlanAccess::wrap(plan_of(source, settings, std::move(outcome.recipe)))};
}

std::uint64_t size_without(const FloatModel& source, const Settings& settings, Recipe recipe,
                           const std::set<std::string>& left_out) {
  for (const std::string& name : left_out) recipe.choices[name] = {.treatment = Treatment::excluded};
  Assembly assembly(source, settings, recipe);
  assembly.insert_weights(recipe.weights);
  ir::Model& built = assembly.model;
  for (const ir::Node* node : ir::all_nodes(built.graph())) {
    if (!left_out.contains(node->display_name())) continue;
    const std::size_t weight = node->is("Gather") ? 0 : 1;
    built.set_input(*node, weight, built.add_constant("w", Tensor(ElementType::float32, {0, 0})));
  }
  built.prune();
  const std::optional<ir::Model> stored = finish(built, source, settings);
  return io::most_saved_size(stored ? *stored : built);
}

}  // namespace qfuse::pipeline
