#include "pipeline/guard/remedies.h"

#include <numeric>

#include "core/element_type.h"
#include "core/strided.h"
#include "pipeline/guard/costs.h"
#include "pipeline/guard/regions.h"
#include "pipeline/left_in_float.h"
#include "qdq/dynamic.h"
#include "qdq/op_table.h"

namespace qfuse::pipeline {
namespace {

class RemedyFinder {
 public:
  RemedyFinder(const Evidence& evidence, bool cheap_only)
      : evidence_(evidence), costs_(evidence), cheap_only_(cheap_only) {
    for (const qdq::Layer& layer : evidence_.placement.layers) {
      layers_[layer.node] = &layer;
      if (layer.bias) biased_[layer.bias->node] = layer.node;
    }
  }

  Remedies run() && {
    std::vector<ir::Values> members(evidence_.placement.groups.size());
    for (const qdq::Quantizer& quantizer : evidence_.placement.quantizers)
      members[quantizer.group].push_back(quantizer.value);
    for (std::size_t group = 0; group < members.size(); ++group)
      add_group(evidence_.placement.groups[group], members[group]);
    std::unordered_set<const ir::Value*> dynamic_inputs;
    for (const qdq::Layer& layer : evidence_.placement.layers) {
      if (qdq::is_dynamic(layer.treatment) && dynamic_inputs.insert(&layer.input()).second) add_dynamic_input(layer);
      add_weight(layer);
    }
    for (const Upgrade& step : evidence_.timing ? upgrades_with_regions(*evidence_.timing)
                                                : order_upgrades(knobs_, sources_, costs_.budget(cheap_only_))) {
      Remedy& remedy = result_.steps.emplace_back(Remedy{{}, step.gain, step.cost.overhead, step.cost.bytes});
      for (const auto [knob, level] : step.settings) {
        Remedy::Change& change = remedy.changes.emplace_back(subjects_[knob]);
        if (change.treatment) change.treatment = static_cast<Treatment>(level);
      }
    }
    return std::move(result_);
  }

 private:
  /// Single steps serve for all but the way to float activations.
  std::vector<Upgrade> upgrades_with_regions(const targets::Timing& timing) {
    std::vector<ErrorSource> by_steps;
    std::vector<Stake> stakes;
    for (const ErrorSource& source : sources_) {
      const std::size_t level = std::ranges::max(source.removed_by, {}, &Setting::level).level;
      if (level != level_of(Treatment::relaxed)) {
        by_steps.push_back(source);
        continue;
      }
      Stake& stake = stakes.emplace_back(Stake{source.damage});
      for (const Setting& each : source.removed_by) stake.nodes.push_back(node_of_.at(each.knob));
    }
    const TimedPlacement timed{evidence_.placement, evidence_.recipe.choices, timing};
    const double time = timed.time();
    std::vector<Upgrade> regions;
    for (const Region& region : timed.regions_by_gain(stakes)) {
      Upgrade& step = regions.emplace_back(Upgrade{{}, region.gain, {std::max(region.time, 0.0) / time}});
      for (const ir::Node* node : region.nodes) step.settings.push_back(setting(*node, Treatment::relaxed));
    }

    return merge_upgrades(order_upgrades(knobs_, by_steps, costs_.budget(false)), std::move(regions));
  }

  const qdq::Layer* layer_of(const ir::Node* node) const {
    const auto found = layers_.find(node);
    return found == layers_.end() ? nullptr : found->second;
  }

  bool any_pinned(const std::vector<const ir::Node*>& nodes) const {
    return std::ranges::any_of(nodes, [&](const ir::Node* node) { return evidence_.choice_of(*node).pinned; });
  }

  Setting setting(const ir::Node& node, Treatment treatment) {
    const auto [entry, is_new] = knob_of_.try_emplace(&node, knobs_.size());
    if (is_new) {
      knobs_.push_back(costs_.treatments(layer_of(&node)));
      subjects_.push_back({.node = node.display_name(),
                           .op = node.op(),
                           .treatment = Treatment::integer,
                           .halved = evidence_.settings.folds_weights()});
      node_of_[entry->second] = &node;
    }
    return {entry->second, level_of(layers_.contains(&node) ? treatment : Treatment::relaxed)};
  }

  void add_source(double damage, const std::vector<const ir::Node*>& nodes, Treatment treatment) {
    if (!(damage > 0) || !std::isfinite(damage)) return;
    result_.damage += damage;
    if (nodes.empty() || any_pinned(nodes)) return;
    // More bits for a weight that becomes float on loading cost no time. A transformer's higher aim is for its
    // activations' sake, and would only spend size here.
    const bool is_free = treatment == Treatment::excluded && evidence_.settings.folds(*layers_.at(nodes[0])) &&
                         evidence_.settings.mode != Mode::weights && !evidence_.has_attention;
    if (cheap_only_ && treatment >= Treatment::relaxed && !is_free) return;
    ErrorSource source{damage};
    for (const ir::Node* node : nodes) source.removed_by.push_back(setting(*node, treatment));
    sources_.push_back(std::move(source));
  }

  /// The nodes that must leave the integers for a group's quantizers to go.
  std::vector<const ir::Node*> holders_of(const ir::Values& members) const {
    std::vector<const ir::Node*> nodes;
    std::unordered_set<const ir::Node*> seen;
    const auto add = [&](const ir::Node* node) {
      const qdq::OpSpec* row = node ? qdq::find_spec(*node) : nullptr;
      if (evidence_.placement.integer_nodes.contains(node) && !(row && row->keeps_params()) && seen.insert(node).second)
        nodes.push_back(node);
    };
    for (const ir::Value* value : members) {
      const ir::Node* producer = value->producer();
      const targets::Rounded rounded = evidence_.settings.runtime().rounded;
      const bool must_round = layers_.contains(producer) && !layers_.at(producer)->is_matrix();
      if (rounded == targets::Rounded::every_op || (rounded == targets::Rounded::convolutions && must_round))
        add(biased_.contains(producer) ? biased_.at(producer) : producer);
      for (const ir::Use& use : value->uses()) add(use.node);
    }
    return nodes;
  }

  /// Splits the damage into what each further treatment of the nodes would take away.
  void add_graded(double damage, const ir::Value& value, const std::vector<const ir::Node*>& nodes, Treatment current) {
    const calibrate::Sensitivity* sensitivity = evidence_.observations.sensitivity_of(value);
    const auto may_be_dynamic = [&](const ir::Node* node) {
      const qdq::Layer* layer = layer_of(node);
      return layer && layer->is_matrix() && layer->has_plain_channels() && &layer->input() == &value &&
             !evidence_.is_narrow(*layer);
    };
    if (sensitivity && evidence_.settings.allows_dynamic() && std::ranges::all_of(nodes, may_be_dynamic) &&
        (!cheap_only_ || (evidence_.has_attention && !evidence_.placement.integer_nodes.contains(value.producer())))) {
      if (evidence_.has_attention && current == Treatment::integer) damage *= policy::kRiskOfFixedRange;
      for (const Treatment next : {Treatment::dynamic, Treatment::per_token}) {
        const double left =
            next == Treatment::dynamic ? sensitivity->dynamic_damage() : sensitivity->per_token_damage();
        const bool couples_rows = next == Treatment::dynamic && !qdq::has_one_row(value);
        if (next > current && left < damage && !couples_rows)
          add_source(std::exchange(damage, left) - left, nodes, next);
      }
    }
    add_source(damage, nodes, Treatment::relaxed);
  }

  ElementType activations_of(const ir::Node& node) const {
    return evidence_.choice_of(node).activations.value_or(evidence_.settings.activation_type());
  }

  Setting widening_setting(const ir::Node& node) {
    const auto [entry, is_new] = widening_knob_of_.try_emplace(&node, knobs_.size());
    if (is_new) {
      knobs_.push_back(costs_.wider_activations(layer_of(&node)));
      subjects_.push_back({node.display_name(), node.op(), {}, {}, ElementType::uint16});
    }
    return {entry->second, 1};
  }

  /// A group is wide once the nodes that write and read it are.
  void add_widening(double damage, const ir::Values& members) {
    if (!(damage > 0) || !std::isfinite(damage)) return;
    result_.damage += damage;
    if (cheap_only_) return;
    std::vector<const ir::Node*> nodes;
    std::unordered_set<const ir::Node*> seen;
    const auto add = [&](const ir::Node* node) {
      if (const auto layer = biased_.find(node); layer != biased_.end()) node = layer->second;
      if (evidence_.placement.integer_nodes.contains(node) && seen.insert(node).second &&
          activations_of(*node) != ElementType::uint16)
        nodes.push_back(node);
    };
    for (const ir::Value* value : members) {
      add(value->producer());
      for (const ir::Use& use : value->uses()) add(use.node);
    }
    if (any_pinned(nodes)) return;
    ErrorSource source{damage};
    for (const ir::Node* node : nodes) source.removed_by.push_back(widening_setting(*node));
    sources_.push_back(std::move(source));
  }

  void add_group(const qdq::ParamGroup& group, const ir::Values& members) {
    const QuantParams& params = evidence_.recipe.activations.at(group.key());
    const double damage = calibrate::damage_of(group, params, evidence_.observations);
    // The 16-bit floats of an accelerator are no more precise than its integers.
    if (evidence_.settings.mixes_activations())
      return is_8_bit(params.type) ? add_widening(damage, members) : add_source(damage, {}, Treatment::relaxed);
    add_graded(damage, *group.measured, holders_of(members), Treatment::integer);
  }

  void add_dynamic_input(const qdq::Layer& layer) {
    const calibrate::Sensitivity* input = evidence_.observations.sensitivity_of(layer.input());
    if (!input) return;
    std::vector<const ir::Node*> readers;
    for (const ir::Use& use : layer.input().uses()) {
      if (use.index == 0 && layers_.contains(use.node) && qdq::is_dynamic(layers_.at(use.node)->treatment))
        readers.push_back(use.node);
    }
    add_graded(layer.treatment == Treatment::dynamic ? input->dynamic_damage() : input->per_token_damage(),
               layer.input(), readers, layer.treatment);
  }

  /// For weights that were not fitted: as if they were Gaussian, and all inputs alike.
  std::vector<double> estimated_noise(const qdq::Layer& layer) const {
    const calibrate::Sensitivity* input = evidence_.observations.sensitivity_of(layer.input());
    const double relative = evidence_.format_of(layer).relative_noise();
    std::vector<double> noise(layer.layout.channels);
    const float* const weights = layer.weight().values<float>().data();
    const double per_square = input ? relative * input->variance() : 0;
    for_each_channel_run(
        layer.weight().shape(), layer.layout.axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
          noise[channel] += per_square * std::transform_reduce(weights + begin, weights + end, weights + begin, 0.0);
        });
    return noise;
  }

  /// Its kernel takes 16-bit activations only.
  void add_wide_weight(double damage, const qdq::Layer& layer) {
    if (!(damage > 0) || !std::isfinite(damage)) return;
    result_.damage += damage;
    if (cheap_only_ || layer.shares_weight() || any_pinned({layer.node}) ||
        evidence_.format_of(layer).type == ElementType::int16)
      return;
    ErrorSource source{damage, {{knobs_.size(), 1}}};
    knobs_.push_back(costs_.wider_weights(layer, ElementType::int16));
    subjects_.push_back({layer.name(), layer.node->op(), {}, ElementType::int16});
    if (activations_of(*layer.node) != ElementType::uint16) source.removed_by.push_back(widening_setting(*layer.node));
    sources_.push_back(std::move(source));
  }

  void add_weight(const qdq::Layer& layer) {
    const calibrate::Sensitivity* output = evidence_.observations.sensitivity_of(layer.output());
    if (!output) return;
    const auto fitted = evidence_.weight_noise.find(layer.name());
    const std::vector<double> noise = fitted != evidence_.weight_noise.end() ? fitted->second : estimated_noise(layer),
                              weights = output->channels();
    const double damage =
        noise.size() == weights.size() ? std::transform_reduce(noise.begin(), noise.end(), weights.begin(), 0.0) : 0;
    if (!evidence_.is_narrow(layer) && evidence_.settings.mixes_activations()) return add_wide_weight(damage, layer);
    // A shared weight would then be stored twice.
    if (!evidence_.is_narrow(layer))
      return add_source(damage, layer.shares_weight() ? std::vector<const ir::Node*>{} : std::vector{layer.node},
                        Treatment::excluded);
    if (!std::isfinite(damage)) return;
    result_.damage += damage;
    if (evidence_.choice_of(*layer.node).pinned) return;
    sources_.push_back({damage, {{knobs_.size(), 1}}});
    knobs_.push_back(costs_.wider_weights(layer, formats::kWidened));
    subjects_.push_back({layer.name(), layer.node->op(), {}, formats::kWidened});
  }

  const Evidence& evidence_;
  CostModel costs_;
  bool cheap_only_;
  std::unordered_map<const ir::Node*, const qdq::Layer*> layers_;
  std::vector<Knob> knobs_;
  std::vector<Remedy::Change> subjects_;  // what each knob changes; a treatment stands for any
  std::unordered_map<const ir::Node*, std::size_t> knob_of_;
  std::unordered_map<std::size_t, const ir::Node*> node_of_;
  std::unordered_map<const ir::Node*, std::size_t> widening_knob_of_;
  std::unordered_map<const ir::Node*, const ir::Node*> biased_;  // the layer whose bias a node adds
  std::vector<ErrorSource> sources_;
  Remedies result_;
};

}  // namespace

void Remedy::apply(qdq::Choices& choices) const {
  for (const Change& change : changes) {
    qdq::NodeChoice& choice = choices[change.node];
    if (change.weights) choice.weights = change.weights;
    if (change.activations) choice.activations = change.activations;
    if (!change.treatment) continue;
    if (*change.treatment == Treatment::excluded) choice.halved = change.halved;
    choice.treatment = std::max(choice.treatment, *change.treatment);
    choice.reason = choice.treatment == Treatment::excluded ? kFloatWeightsReason : kRelaxedReason;
  }
}

Remedies find_remedies(const Evidence& evidence, bool cheap_only) { return RemedyFinder(evidence, cheap_only).run(); }

}  // namespace qfuse::pipeline
