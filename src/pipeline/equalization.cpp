#include "pipeline/equalization.h"

#include <algorithm>

#include "pipeline/token_equalization.h"

namespace qfuse::pipeline {
namespace {

bool adds_nodes(const std::vector<calibrate::ScaledValue>& values) {
  return std::ranges::any_of(values, &calibrate::ScaledValue::needs_new_node);
}

}  // namespace

void Equalization::apply(const Draft& draft, Recipe& recipe, Precedent& precedent) {
  if (settings_.effort == Effort::fast) return;
  if (starts_per_token(source_, settings_))
    return note_changes(equalize_tokens(source_, settings_, survey_, recipe, precedent));
  const bool is_timed = speed_.timing().has_value();
  if (draft.equalizer) {
    survey_.measure_sensitivity(draft.placement, &*draft.equalizer);
    recipe.equalization = draft.equalizer->choose(
        survey_.observations().sensitivities,
        {.format_of = [&](const qdq::Layer& layer) { return settings_.weight_format(layer, recipe.choices); },
         .comfortable = policy::damage_at(comfortable_db(source_, settings_)),
         .tolerable = policy::damage_at(settings_.bar_db() + policy::kTolerableDb),
         .may_add_nodes = !settings_.integer_io && !settings_.runtime().rounds_every_op(),
         // Relaxing gains more for the same time.
         .may_split_integers = !is_timed,
         .is_tied_head = [&](const qdq::Layer& layer) { return source_.is_tied_head(layer); }});
    if (recipe.equalization.empty()) return;
    for (const calibrate::ScaledValue& value : recipe.equalization)
      extremes_[value.name] = draft.equalizer->extremes_of(*source_.model.find_value(value.name), value);
    if (is_timed) take_idle_regions(recipe);
    if (is_timed && adds_nodes(recipe.equalization)) plain_ = source_.model.clone();
  }
  rescale(recipe);
  // The new nodes may have made a region too slow.
  if (plain_ && speed_.relax_slower_regions(recipe.choices) && drop_idle_regions(recipe)) return;
  survey_.measure_sensitivity(settings_.place(source_.model.graph(), recipe.choices));
}

bool Equalization::drop_idle_regions(Recipe& recipe) {
  if (!plain_) return false;
  Recipe reduced = recipe.without_numbers();
  if (!adds_nodes(take_idle_regions(reduced))) return false;
  for (const std::string& name : source_.equalizers) reduced.choices.erase(name);
  recipe = std::move(reduced);
  survey_.forget(rescaled_.values);
  source_.model = plain_->clone();
  rescale(recipe);
  survey_.measure_sensitivity(settings_.place(source_.model.graph(), recipe.choices));
  return true;
}

std::vector<calibrate::ScaledValue> Equalization::take_idle_regions(Recipe& recipe) const {
  const qdq::Placement placement = settings_.place(source_.model.graph(), recipe.choices);
  std::set<std::string> rounded;
  const auto add = [&](const ir::Value& value) {
    const auto origin = rescaled_.origins.find(value.name());
    rounded.insert(origin == rescaled_.origins.end() ? value.name() : origin->second);
  };
  for (const qdq::Quantizer& quantizer : placement.quantizers) add(*quantizer.value);
  for (const qdq::Layer& layer : placement.layers) {
    if (qdq::is_dynamic(layer.treatment)) add(layer.input());
  }
  std::set<std::size_t> needed;
  for (const calibrate::ScaledValue& value : recipe.equalization) {
    if (rounded.contains(value.name)) needed.insert(value.region);
  }
  const auto idle = std::ranges::stable_partition(
      recipe.equalization, [&](const calibrate::ScaledValue& value) { return needed.contains(value.region); });
  std::vector<calibrate::ScaledValue> taken(idle.begin(), idle.end());
  recipe.equalization.erase(idle.begin(), idle.end());
  return taken;
}

void Equalization::rescale(Recipe& recipe) { note_changes(apply_equalization(source_, recipe)); }

void Equalization::note_changes(calibrate::Rescaled changes) {
  rescaled_ = std::move(changes);
  survey_.forget(rescaled_.values);
  for (const auto& [name, form] : rescaled_.scaled_forms) survey_.note_extremes(form, extremes_[name]);
  speed_.add_values(rescaled_.origins);
}

}  // namespace qfuse::pipeline
