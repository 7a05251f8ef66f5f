#include "core/element_type.h"
#include "io/model_access.h"
#include "pipeline/fingerprint.h"
#include "pipeline/node_rules.h"
#include "pipeline/pipeline.h"
#include "pipeline/steps.h"

namespace qfuse::pipeline {
namespace {

/// An edit may have split a group, whose parts then keep its parameters.
void complete_activations(const FloatModel& source, const PlanAccess::Contents& plan, Recipe& recipe) {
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
    if (!is_8_bit(found->second.type) && source.model.opset() < formats::kFirstBlockedOpset)
      fail_input("\"{}\" cannot be {} in a plan that was made for 8-bit activations", group.key(), found->second.type);
    needed.insert(*found);
  }
  for (const auto& [owner, sharers] : plan.sharers) {
    for (const std::string& sharer : sharers) {
      if (needed.contains(owner) && !needed.contains(sharer) && recipe.activations.at(sharer) != needed.at(owner))
        fail_input("\"{}\" shares the parameters of \"{}\", so edit those", sharer, owner);
    }
  }
  recipe.activations = std::move(needed);
}

}  // namespace

QuantizeResult quantize_from_plan(const Model& model, Settings settings, const PlanAccess::Contents& plan) {
  if (!are_of_one_model(plan.fingerprint, fingerprint_of(ModelAccess::ir(model))))
    fail_input("{}: it was made for another model than {}", plan.name, ModelAccess::name(model));
  for (const auto& [name, choice] : plan.recipe.choices) {
    if (choice.weights) settings.nodes.push_back({{NodeSelector::By::name, name}, {}, choice.weights});
  }
  settings.packs =
      std::ranges::any_of(plan.recipe.choices, [](const auto& each) { return !each.second.parts.empty(); });
  if (settings.packs && settings.format == Format::fake_quant)
    fail_input("{}: its matrices are packed, which has no fake-quant form", plan.name);
  settings.restates_ops = !is_of_first_release(plan.fingerprint);
  FloatModel source = prepared(model, settings);
  Outcome outcome{plan.recipe};
  try {
    apply_equalization(source, outcome.recipe);
    apply_rotations(source, outcome.recipe);
    check_choices(source.model.graph(), outcome.recipe.choices, settings);
    complete_activations(source, plan, outcome.recipe);
  } catch (...) {
    rethrow_in(plan.name);
  }
  return build(source, settings, std::move(outcome));
}

}  // namespace qfuse::pipeline
