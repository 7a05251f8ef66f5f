#include "pipeline/steps.h"

#include "core/element_type.h"
#include "core/shape.h"
#include "pipeline/activation_options.h"
#include "pipeline/node_rules.h"

namespace qfuse::pipeline {
namespace {

bool has_few_bits(const Settings& settings) {
  const auto is_coarse = [](ElementType type) { return formats::number_format(type).is_narrow() || is_floating(type); };
  return settings.is_sized() || is_coarse(settings.weights) ||
         std::ranges::any_of(settings.nodes,
                             [&](const NodeRule& rule) { return rule.weights && is_coarse(*rule.weights); });
}

}  // namespace

bool starts_per_token(const FloatModel& source, const Settings& settings) {
  return source.has_attention && settings.allows_dynamic() &&
         (settings.feeds_generator || metrics::predicts_tokens(source.model.graph()));
}

qdq::Choices drafted_choices(const FloatModel& source, const Settings& settings) {
  qdq::Choices choices = initial_choices(source, settings);
  if (!starts_per_token(source, settings)) return choices;
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    const qdq::NodeChoice choice = qdq::choice_for(choices, layer.name());
    if (layer.is_matrix() && layer.has_plain_channels() && !choice.pinned && choice.treatment == Treatment::integer)
      choices[layer.name()].treatment = Treatment::per_token;
  }
  return choices;
}

Draft::Draft(const FloatModel& source, const Settings& settings, std::span<const metrics::Part> judged)
    : choices(drafted_choices(source, settings)),
      placement(settings.place(source.model.graph(), choices)),
      activation_options(pipeline::activation_options(source.model, placement, settings, warnings)) {
  // Sixteen bits hold channels of any size.
  if (settings.effort == Effort::fast || !is_8_bit(settings.activation_type()) || starts_per_token(source, settings))
    return;
  // What is judged, and what the user gave a range, must keep its values.
  std::set<std::string> kept;
  for (const metrics::Part& part : judged) kept.insert(part.values.begin(), part.values.end());
  for (const auto& [name, params] : activation_options.given) kept.insert(name);
  equalizer.emplace(source.model.graph(), placement, kept);
}

Recipe first_recipe(const FloatModel& source, const Settings& settings, const Draft& draft, const Survey& survey) {
  Recipe recipe{.choices = draft.choices, .quick_forms = settings.chooses_by_time()};
  for (const auto& [name, shapes] : survey.input_shapes()) {
    if (!settings.runtime().static_shapes || source.input_shapes.contains(name)) continue;
    if (shapes.size() > 1) {
      fail_input("{} needs static shapes, and input \"{}\" has both {} and {} in the data. Choose with --input-shape",
                 settings.runtime().title, name, shape_text(shapes[0]), shape_text(shapes[1]));
    }
    recipe.input_shapes[name] = shapes[0];
  }
  choose_without_data(
      source.model.graph(), [&](const ir::Node& node) { return survey.missed(node); }, settings, recipe.choices);
  return recipe;
}

std::unique_ptr<calibrate::Fit> record_targets(const FloatModel& source, const Settings& settings, const Recipe& recipe,
                                               Survey& survey, calibrate::Spool& spool) {
  if (settings.effort == Effort::fast) return nullptr;
  const ir::Model model = survey.as_run(source.model);
  std::vector<qdq::Layer> layers = qdq::find_layers(model.graph());
  std::erase_if(layers, [&](const qdq::Layer& layer) {
    return &layer.node->graph() != &model.graph() || source.is_tied_head(layer) ||
           qdq::choice_for(recipe.choices, layer.name()).treatment == Treatment::excluded;
  });
  double weights = 0;
  for (const qdq::Layer& layer : layers) weights += static_cast<double>(layer.weight().size());
  const calibrate::Care care = settings.effort == Effort::best                           ? calibrate::Care::thorough
                               : has_few_bits(settings) || weights < policy::kFewWeights ? calibrate::Care::close
                                                                                         : calibrate::Care::quick;
  std::size_t count = survey.affordable(policy::kFitSamples);
  if (settings.effort != Effort::best && !has_few_bits(settings)) {
    const double enough = survey.runs_for_products(std::max(policy::kPlacesPerWeight * weights, policy::kLeastFitWork));
    count = static_cast<std::size_t>(std::min(std::max(enough, policy::kFitSamples.least), static_cast<double>(count)));
  }
  const std::vector<calibrate::Spooled> all = survey.samples().for_fitting(), held_out = survey.samples().held_out();
  std::vector<calibrate::Spooled> samples = spread_of(all, count);
  const std::size_t fitted = samples.size();
  const std::size_t checks = std::min(held_out.size(), fitted / policy::kFittedPerCheck + 1);
  std::copy_n(held_out.begin(), checks, std::back_inserter(samples));
  auto fit = std::make_unique<calibrate::Fit>(spool, samples, fitted, survey.engine(), care);
  // Where samples are few, ranges need them all.
  if (fitted == all.size())
    samples.insert(samples.end(), held_out.begin() + static_cast<std::ptrdiff_t>(checks), held_out.end());
  survey.complete(settings.place(source.model.graph(), recipe.choices), samples, fit->record(layers), fitted + checks);
  return fit;
}

}  // namespace qfuse::pipeline
