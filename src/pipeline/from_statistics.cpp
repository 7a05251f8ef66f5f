#include "io/model_access.h"
#include "ir/queries.h"
#include "pipeline/activation_options.h"
#include "pipeline/fingerprint.h"
#include "pipeline/node_rules.h"
#include "pipeline/pipeline.h"
#include "pipeline/steps.h"

namespace qfuse::pipeline {
namespace {

using Contents = StatisticsAccess::Contents;

/// What no run showed gets a form that needs no range.
qdq::Placement place_observed(const ir::Graph& graph, const Contents& statistics, const Settings& settings,
                              qdq::Choices& choices) {
  const auto read_nothing = [&](const ir::Node& node) {
    const auto found = node.input(0) ? statistics.tensors.find(node.input(0)->name()) : statistics.tensors.end();
    return found != statistics.tensors.end() && found->second == calibrate::Statistics{};
  };
  choose_without_data(graph, read_nothing, settings, choices);
  std::unordered_set<const ir::Graph*> unseen;
  while (true) {
    qdq::Placement placement = settings.place(graph, choices);
    const std::size_t known = unseen.size();
    const ir::Value* lacking = nullptr;
    for (const qdq::ParamGroup& group : placement.groups) {
      const ir::Value& value = *group.measured;
      if (!group.needs_calibration() || statistics.tensors.contains(value.name())) continue;
      if (!lacking) lacking = &value;
      if (ir::is_defined_in(value, graph)) continue;
      if (value.producer()) unseen.insert(&value.producer()->graph());
      for (const ir::Use& use : value.uses()) unseen.insert(&use.node->graph());
    }
    if (!lacking) return placement;
    if (unseen.size() == known) {
      fail_input(
          "tensor \"{}\" is missing from {}. Collect them again, with this model, this target and this version of "
          "qfuse",
          lacking->name(), statistics.name);
    }
    choose_without_data(graph, [&](const ir::Node& node) { return unseen.contains(&node.graph()); }, settings, choices);
  }
}

void warn_of_statistics(const Contents& statistics, std::vector<std::string>& warnings) {
  constexpr std::size_t kFewSamples = 8;
  warnings.emplace_back(
      "The error was not measured, and weights were rounded to nearest, since statistics hold no samples. Compare "
      "the model with the float one before you use it.");
  if (statistics.samples < kFewSamples && !statistics.tensors.empty())
    warnings.push_back(text("The statistics are of only {} run{} of the model, so ranges may be too narrow.",
                            statistics.samples, statistics.samples == 1 ? "" : "s"));
  std::map<std::size_t, std::set<std::size_t>> shards_by_count;
  for (const Contents::Part& part : statistics.parts) shards_by_count[part.shard.count].insert(part.shard.index);
  for (const auto& [count, present] : shards_by_count) {
    if (present.size() < count)
      warnings.push_back(text("The statistics hold only {} of {} shards.", present.size(), count));
  }
  const auto tainted =
      std::ranges::find_if(statistics.tensors, [](const auto& each) { return each.second.non_finite() > 0; });
  if (tainted != statistics.tensors.end())
    warnings.push_back(text("\"{}\" held NaN or infinity during calibration. Ranges leave those out.", tainted->first));
}

Outcome recipe_from(const FloatModel& source, const Contents& contents, const Settings& settings) {
  const ir::Graph& graph = source.model.graph();
  Outcome outcome;
  outcome.report.samples = contents.samples;
  warn_of_statistics(contents, outcome.report.warnings);
  Recipe& recipe = outcome.recipe;
  recipe.choices = initial_choices(source, settings);
  recipe.quick_forms = settings.chooses_by_time();
  const qdq::Placement placement = place_observed(graph, contents, settings, recipe.choices);
  recipe.activations =
      calibrate::plan_activations(graph, placement, {contents.tensors},
                                  activation_options(source.model, placement, settings, outcome.report.warnings));
  return outcome;
}

}  // namespace

QuantizeResult quantize_from_statistics(const Model& model, Settings settings, const Contents& statistics) {
  if (!are_of_one_model(statistics.fingerprint, fingerprint_of(ModelAccess::ir(model))))
    fail_input("{}: they are statistics of another model than {}", statistics.name, ModelAccess::name(model));
  if (statistics.samples == 0 && !statistics.parts.empty())
    fail_input("{}: expected at least one sample, found none", statistics.name);
  settings.restates_ops = !is_of_first_release(statistics.fingerprint);
  const FloatModel source = prepared(model, settings);
  return build(source, settings, on_model(model, [&] { return recipe_from(source, statistics, settings); }));
}

}  // namespace qfuse::pipeline
