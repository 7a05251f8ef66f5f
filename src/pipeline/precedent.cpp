#include "pipeline/precedent.h"

#include "core/memory.h"
#include "core/noise.h"

namespace qfuse::pipeline {

std::size_t content_of(const qdq::Layer& layer) {
  std::size_t hash = layer.layout.axis;
  for (const Tensor* tensor : {&layer.weight(), layer.bias_values()}) {
    if (!tensor) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(tensor->bytes()), tensor->byte_size());
    hash = scrambled(hash, std::hash<std::string_view>{}(bytes) + tensor->shape()[0]);
    release_pages(*tensor);
  }
  return hash;
}

void note_layers(const ir::Graph& graph, const Recipe& recipe, FunctionRef<bool(const ir::Node&)> was_seen,
                 Precedent& precedent) {
  for (const qdq::Layer& layer : qdq::find_layers(graph)) {
    if (!was_seen(*layer.node)) continue;
    const auto plan = recipe.weights.find(layer.name());
    precedent.layers.try_emplace(content_of(layer), qdq::choice_for(recipe.choices, layer.name()),
                                 plan == recipe.weights.end() ? std::nullopt : std::optional(plan->second));
  }
}

bool follow_layers(const ir::Graph& graph, const Precedent& precedent, Recipe& recipe) {
  for (const qdq::Layer& layer : qdq::find_layers(graph)) {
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
