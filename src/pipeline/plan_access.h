#pragma once

#include "pipeline/recipe.h"

namespace qfuse {

struct Plan::Contents {
  std::string name;             // for messages
  std::string fingerprint;      // of the float model
  pipeline::Settings settings;  // only those that shape the model are saved
  pipeline::Recipe recipe;
  /// By the name of an entry of Recipe::activations: the other values that share it.
  std::map<std::string, std::vector<std::string>> sharers;
};

/// The library's own way into a Plan.
struct PlanAccess {
  using Contents = Plan::Contents;

  static const Contents& contents(const Plan& plan) { return *plan.contents_; }
  static Plan wrap(Contents contents) { return Plan(std::make_shared<Contents>(std::move(contents))); }
};

}  // namespace qfuse
