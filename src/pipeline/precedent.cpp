#include "pipeline/precedent.h"

#include "core/content.h"

namespace qfuse::pipeline {

namespace {

/// With the table's contents, and the node's name.
void for_each_gather(const FloatModel& source, FunctionRef<void(std::size_t, const std::string&)> visit) {
  for (const TableName& name : source.tables) {
    const ir::Value* table = source.model.find_value(name.value);
    if (!table || !table->constant()) continue;
    const std::size_t content = with_content(0, *table->constant());
    for (const ir::Use& use : table->uses()) {
      if (use.node->is("Gather")) visit(content, use.node->display_name());
    }
  }
}

}  // namespace

std::size_t content_of(const qdq::Layer& layer) {
  const std::size_t hash = with_content(layer.layout.axis, layer.weight());
  return layer.bias_values() ? with_content(hash, *layer.bias_values()) : hash;
}

void note_decisions(const FloatModel& source, const Settings& settings, const Survey& survey, const Recipe& recipe,
                    Precedent& precedent) {
  const auto is_fitted = [&](const StoredSample& sample) {
    return settings.effort != Effort::fast && sample.condition == Condition::given &&
           sample.role != StoredSample::Role::held_out;
  };
  for (const StoredSample* sample : survey.samples().where(is_fitted)) precedent.fitted_samples.insert(sample->index);
  for_each_gather(source, [&](std::size_t content, const std::string& name) {
    precedent.tables.try_emplace(content, qdq::choice_for(recipe.choices, name).parts);
  });
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    if (survey.missed(*layer.node)) continue;
    const auto plan = recipe.weights.find(layer.name());
    precedent.layers.try_emplace(content_of(layer), qdq::choice_for(recipe.choices, layer.name()),
                                 plan == recipe.weights.end() ? std::nullopt : std::optional(plan->second));
  }
}

bool follow_layers(const FloatModel& source, const Precedent& precedent, Recipe& recipe) {
  for_each_gather(source, [&](std::size_t content, const std::string& name) {
    const auto twin = precedent.tables.find(content);
    const qdq::NodeChoice own = qdq::choice_for(recipe.choices, name);
    if (own.pinned && own.weights) return;
    if (twin != precedent.tables.end() && !twin->second.empty()) recipe.choices[name].parts = twin->second;
  });
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    const auto twin = precedent.layers.find(content_of(layer));
    if (twin == precedent.layers.end()) return false;
    qdq::NodeChoice& choice = recipe.choices[layer.name()];
    if (!choice.pinned) choice = twin->second.choice;
    if (choice.treatment == Treatment::integer) return false;
    if (twin->second.plan) recipe.weights.emplace(layer.name(), *twin->second.plan);
  }
  return true;
}

}  // namespace qfuse::pipeline
