// What could be relaxed in a placement, in the order of what each step is estimated to gain for its price.
#pragma once

#include "api/job/recipe.h"
#include "calibrate/activations.h"

namespace qfuse::job {

/// By the name of a product: for each output channel, the mean square that rounding its weights added.
using WeightNoise = std::map<std::string, std::vector<double>>;

struct Remedy {
  struct Change {
    std::string node;
    std::string op;
    std::optional<Treatment> treatment;
    std::optional<ElementType> weights;
    std::optional<ElementType> activations;
  };

  std::vector<Change> changes;
  double gain;    // of damage
  double effort;  // about the share of the model's time or size that it adds
  double bytes;

  void apply(qdq::Choices& choices) const;
};

struct Remedies {
  double damage = 0;  // before any of them
  std::vector<Remedy> steps;
};

struct Diagnosis {
  const Settings& settings;
  const qdq::Placement& placement;
  const Recipe& recipe;
  const calibrate::Observations& observations;
  const WeightNoise& weight_noise;  // what it lacks is estimated
  bool has_attention;

  qdq::NodeChoice choice_of(const ir::Node& node) const { return qdq::choice_for(recipe.choices, node.display_name()); }
  calibrate::WeightScheme scheme_of(const qdq::Product& product) const {
    return settings.scheme_for(product, recipe.choices);
  }
  bool is_narrow(const qdq::Product& product) const { return scheme_of(product).type == ElementType::int4; }
};

/// With `cheap_only`, no product leaves the integer kernels.
Remedies find_remedies(const Diagnosis& diagnosis, bool cheap_only);

}  // namespace qfuse::job
