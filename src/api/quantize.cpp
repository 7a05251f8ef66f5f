// The main job's entrances. Each comes to a recipe, from which the model is then built in one way.
#include "qfuse/quantize.h"

#include "api/job/assembly.h"
#include "api/job/calibrated_job.h"
#include "api/job/node_rules.h"
#include "api/job/static_shapes.h"
#include "api/job/warnings.h"
#include "api/model_access.h"
#include "api/options.h"
#include "api/plan_access.h"
#include "api/statistics_job.h"
#include "api/steps.h"
#include "calibrate/equalize/norms.h"
#include "core/element_type.h"
#include "graph/half_precision.h"
#include "graph/names.h"
#include "io/onnx_file.h"
#include "qdq/blocked.h"
#include "qdq/export.h"
#include "qdq/stored_once.h"

namespace qfuse {
namespace {

using job::FloatModel;
using job::Outcome;
using job::Settings;

FloatModel prepared(const Model& model, const Settings& settings) {
  std::optional<FloatModel> source;
  on_model(model, [&] { source.emplace(ModelAccess::ir(model), settings); });
  return std::move(source).value();  // NOLINT(bugprone-unchecked-optional-access): set, or it has thrown
}

PlanAccess::Contents plan_of(const Model& model, const FloatModel& source, Settings settings, job::Recipe recipe) {
  PlanAccess::Contents plan{"the plan", fingerprint_of(ModelAccess::ir(model)), std::move(settings), std::move(recipe)};
  plan.settings.progress = {};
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
  job::InputShapes shapes = source.input_shapes;
  shapes.insert(outcome.recipe.input_shapes.begin(), outcome.recipe.input_shapes.end());
  const bool needed = settings.runtime().static_shapes;
  if (const ir::Value* input = needed ? job::free_input(built.graph(), shapes) : nullptr)
    fail_input("{} needs static shapes: give input \"{}\" one with --input-shape", settings.runtime().title,
               input->name());
  if (!needed && shapes.empty()) return;
  const std::vector<std::string> lost_branches = job::fix_shapes(built, shapes);
  if (lost_branches.empty()) return;
  std::ranges::copy(lost_branches, std::back_inserter(outcome.report.warnings));
  const auto nodes = ir::nodes_by_name(built.graph());
  std::erase_if(outcome.report.float_nodes, [&](const FloatNode& node) { return !nodes.contains(node.name); });
}

/// `source` is equalized already.
QuantizeResult build(const Model& model, const FloatModel& source, const Settings& settings, Outcome outcome) {
  QuantizeReport& report = outcome.report;
  std::optional<Model> result;
  const auto show_progress = [&](std::size_t done) {
    if (settings.progress) settings.progress("Building", done, 2);
  };
  on_model(model, [&] {
    job::Assembly assembly(source, settings, outcome.recipe);
    show_progress(1);
    assembly.insert_weights(outcome.recipe.weights);
    show_progress(2);
    report.float_nodes = std::move(assembly.float_nodes);
    report.quantized_products = assembly.quantized_products;
    report.quantized_tables = assembly.quantized_tables;

    ir::Model& built = assembly.model;
    fix_shapes(built, source, settings, outcome);
    if (settings.integer_io) {
      for (const auto& [name, is_input, params] : qdq::expose_integer_ports(built))
        report.integer_ports.push_back({name, is_input, params.type, params.scale(), params.zero_point()});
    }
    const std::int64_t opset = job::target_opset(built, settings);
    apply_format(built, settings.format, opset, settings.runtime());
    if (source.half_type) ir::narrow_constants(built, *source.half_type);
    qdq::store_constants_once(built);
    std::optional<ir::Model> older_form;
    if (opset < built.opset()) older_form = io::lower_opset(built, opset);

    report.opset = static_cast<int>(opset);
    report.float_bytes = io::saved_size(ModelAccess::ir(model));
    report.quantized_bytes = io::saved_size(older_form ? *older_form : built);
    job::warn_of_form(report, built, settings);
    result = ModelAccess::wrap(std::move(built), ModelAccess::name(model) + ", quantized", std::move(older_form));
  });
  return {result.value(),  // NOLINT(bugprone-unchecked-optional-access): set, or it has thrown
          std::move(report), PlanAccess::wrap(plan_of(model, source, settings, std::move(outcome.recipe)))};
}

/// An edit may have split a group, whose parts then keep its parameters.
void complete_activations(const FloatModel& source, const PlanAccess::Contents& plan, job::Recipe& recipe) {
  for (const auto& [name, params] : plan.recipe.activations) {
    if (!source.model.find_value(name) && !source.model.find_value(name.substr(0, name.rfind('@'))))
      fail_input("the model has no tensor named \"{}\"", name);
    if (const auto sharers = plan.sharers.find(name); sharers != plan.sharers.end()) {
      for (const std::string& sharer : sharers->second) recipe.activations.emplace(sharer, params);
    }
  }
  const qdq::Placement placement = plan.settings.place(source.model.graph(), recipe.choices);
  qdq::ActivationPlan needed;
  for (const qdq::ParamGroup& group : placement.groups) {
    const auto found = recipe.activations.find(group.key());
    if (found == recipe.activations.end())
      fail_input("\"{}\" is to be quantized, and has no entry under \"activations\"", group.key());
    if (!is_8_bit(found->second.type) && source.model.opset() < qdq::kFirstBlockedOpset)
      fail_input("\"{}\" cannot be {} in a plan that was made for 8-bit activations", group.key(), found->second.type);
    needed.insert(*found);
  }
  recipe.activations = std::move(needed);
}

}  // namespace

QuantizeResult quantize(const Model& model, DataSource& data, const QuantizeOptions& options) {
  const Settings settings(options, true);
  check(settings, true);
  FloatModel source = prepared(model, settings);
  return build(model, source, settings, job::calibrate_job(source, model, data, settings));
}

QuantizeResult quantize(const Model& model, const QuantizeOptions& options) {
  const Settings settings(options, false);
  check(settings, false);
  FloatModel source = prepared(model, settings);
  Outcome outcome;
  on_model(model, [&] {
    job::Recipe& recipe = outcome.recipe;
    recipe.choices = job::initial_choices(source, settings);
    if (settings.mode != Mode::dynamic || settings.effort == Effort::fast) return;
    recipe.equalization =
        calibrate::equalize_after_norms(source.model.graph(), settings.place(source.model.graph(), recipe.choices));
    job::apply_equalization(source, recipe);
  });
  return build(model, source, settings, std::move(outcome));
}

QuantizeResult quantize(const Model& model, const Statistics& statistics, const QuantizeOptions& options) {
  const Settings settings(options, true);
  check(statistics, model, settings);
  const FloatModel source = prepared(model, settings);
  Outcome outcome;
  on_model(model, [&] { outcome = statistics_job(source, statistics, settings); });
  return build(model, source, settings, std::move(outcome));
}

QuantizeResult apply_plan(const Model& model, const Plan& plan, Format format) {
  const PlanAccess::Contents& contents = PlanAccess::contents(plan);
  Settings settings = contents.settings;
  settings.format = format;
  check(settings, true);
  if (contents.fingerprint != fingerprint_of(ModelAccess::ir(model)))
    fail_input("{}: it was made for another model than {}", contents.name, ModelAccess::name(model));
  for (const auto& [name, choice] : contents.recipe.choices) {
    if (choice.weights) settings.nodes.push_back({{NodeSelector::By::name, name}, {}, choice.weights});
  }
  FloatModel source = prepared(model, settings);
  Outcome outcome{contents.recipe};
  try {
    job::apply_equalization(source, outcome.recipe);
    job::check_choices(source.model.graph(), outcome.recipe.choices, settings);
    complete_activations(source, contents, outcome.recipe);
  } catch (...) {
    rethrow_in(contents.name);
  }
  return build(model, source, settings, std::move(outcome));
}

}  // namespace qfuse
