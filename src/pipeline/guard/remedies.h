// What could be relaxed in a placement, in the order of what each step is estimated to gain for its cost.
#pragma once

#include "calibrate/activations.h"
#include "pipeline/recipe.h"

namespace qfuse::pipeline {

/// By the name of a layer: for each output channel, the mean square that rounding its weights added.
using WeightNoise = std::map<std::string, std::vector<double>>;

struct Remedy {
  struct Change {
    std::string node;
    std::string op;
    std::optional<Treatment> treatment;
    std::optional<ElementType> weights;
    std::optional<ElementType> activations;
    bool halved = false;  // if it is excluded
  };

  std::vector<Change> changes;
  double gain;      // of damage
  double overhead;  // about the share of the model's time or size that it adds
  double bytes;

  void apply(qdq::Choices& choices) const;
};

struct Remedies {
  double damage = 0;  // before any of them
  std::vector<Remedy> steps;
};

struct Evidence {
  const Settings& settings;
  const qdq::Placement& placement;
  const Recipe& recipe;
  const calibrate::Observations& observations;
  const WeightNoise& weight_noise;  // what it lacks is estimated
  bool has_attention;
  std::optional<targets::Timing> timing;  // with it, nodes go to float in whole regions

  qdq::NodeChoice choice_of(const ir::Node& node) const { return qdq::choice_for(recipe.choices, node.display_name()); }
  formats::WeightFormat format_of(const qdq::Layer& layer) const {
    return settings.weight_format(layer, recipe.choices);
  }
  bool is_narrow(const qdq::Layer& layer) const { return format_of(layer).number().is_narrow(); }
};

/// With `cheap_only`, no layer leaves the integer kernels.
Remedies find_remedies(const Evidence& evidence, bool cheap_only);

}  // namespace qfuse::pipeline
