#include "api/job/remedies.h"

#include <numeric>

#include "api/job/left_in_float.h"
#include "api/job/prices.h"
#include "core/element_type.h"
#include "core/strided.h"
#include "qdq/op_table.h"

namespace qfuse::job {
namespace {

/// A transformer's activations vary more than a hundred samples show, which only a fixed range suffers from.
constexpr double kRiskOfFixedRange = 4;

class Doctor {
 public:
  Doctor(const Diagnosis& diagnosis, bool cheap_only) : facts_(diagnosis), prices_(diagnosis), cheap_only_(cheap_only) {
    for (const qdq::Product& product : facts_.placement.products) {
      products_[product.node] = &product;
      if (product.bias) biased_[product.bias->node] = product.node;
    }
  }

  Remedies run() && {
    std::vector<ir::Values> members(facts_.placement.groups.size());
    for (const qdq::Quantizer& quantizer : facts_.placement.quantizers)
      members[quantizer.group].push_back(quantizer.value);
    for (std::size_t group = 0; group < members.size(); ++group)
      add_group(facts_.placement.groups[group], members[group]);
    std::unordered_set<const ir::Value*> dynamic_inputs;
    for (const qdq::Product& product : facts_.placement.products) {
      if (qdq::is_dynamic(product.treatment) && dynamic_inputs.insert(&product.input()).second)
        add_dynamic_input(product);
      add_weight(product);
    }
    for (const Step& step : order_steps(ladders_, harms_, prices_.budget(cheap_only_))) {
      Remedy& remedy = result_.steps.emplace_back(Remedy{{}, step.gain, step.price.effort, step.price.bytes});
      for (const auto [ladder, level] : step.rungs) {
        Remedy::Change& change = remedy.changes.emplace_back(subjects_[ladder]);
        if (change.treatment) change.treatment = static_cast<Treatment>(level);
      }
    }
    return std::move(result_);
  }

 private:
  const qdq::Product* product_of(const ir::Node* node) const {
    const auto found = products_.find(node);
    return found == products_.end() ? nullptr : found->second;
  }

  bool any_pinned(const std::vector<const ir::Node*>& nodes) const {
    return std::ranges::any_of(nodes, [&](const ir::Node* node) { return facts_.choice_of(*node).pinned; });
  }

  Rung rung(const ir::Node& node, Treatment treatment) {
    const auto [entry, is_new] = ladder_of_.try_emplace(&node, ladders_.size());
    if (is_new) {
      ladders_.push_back(prices_.treatments(product_of(&node)));
      subjects_.push_back({node.display_name(), node.op(), Treatment::integer});
    }
    return {entry->second, level_of(products_.contains(&node) ? treatment : Treatment::relaxed)};
  }

  void add_harm(double damage, const std::vector<const ir::Node*>& nodes, Treatment treatment) {
    if (!(damage > 0) || !std::isfinite(damage)) return;
    result_.damage += damage;
    if (nodes.empty() || (cheap_only_ && treatment >= Treatment::relaxed) || any_pinned(nodes)) return;
    Harm harm{damage};
    for (const ir::Node* node : nodes) harm.cure.push_back(rung(*node, treatment));
    harms_.push_back(std::move(harm));
  }

  /// The nodes that must leave the integers for a group's quantizers to go.
  std::vector<const ir::Node*> holders_of(const ir::Values& members) const {
    std::vector<const ir::Node*> nodes;
    std::unordered_set<const ir::Node*> seen;
    const auto add = [&](const ir::Node* node) {
      const qdq::OpSpec* row = node ? qdq::find_spec(*node) : nullptr;
      if (facts_.placement.integer_nodes.contains(node) && !(row && row->keeps_params()) && seen.insert(node).second)
        nodes.push_back(node);
    };
    for (const ir::Value* value : members) {
      const ir::Node* producer = value->producer();
      const qdq::Layout layout = facts_.settings.runtime().layout;
      const bool must_round = products_.contains(producer) && !products_.at(producer)->is_matrix();
      if (layout == qdq::Layout::every_op || (layout == qdq::Layout::fused_groups && must_round))
        add(biased_.contains(producer) ? biased_.at(producer) : producer);
      for (const ir::Use& use : value->uses()) add(use.node);
    }
    return nodes;
  }

  /// Splits the damage into what each further treatment of the nodes would take away.
  void add_graded(double damage, const ir::Value& value, const std::vector<const ir::Node*>& nodes, Treatment current) {
    const calibrate::Sensitivity* sensitivity = facts_.observations.sensitivity_of(value);
    const auto may_be_dynamic = [&](const ir::Node* node) {
      const qdq::Product* product = product_of(node);
      return product && product->is_matrix() && product->has_plain_channels() && &product->input() == &value &&
             !facts_.is_narrow(*product);
    };
    if (sensitivity && facts_.settings.allows_dynamic() && std::ranges::all_of(nodes, may_be_dynamic) &&
        (!cheap_only_ || (facts_.has_attention && !facts_.placement.integer_nodes.contains(value.producer())))) {
      if (facts_.has_attention && current == Treatment::integer) damage *= kRiskOfFixedRange;
      for (const Treatment next : {Treatment::dynamic, Treatment::per_token}) {
        const double left =
            next == Treatment::dynamic ? sensitivity->dynamic_damage() : sensitivity->per_token_damage();
        if (next > current && left < damage) add_harm(std::exchange(damage, left) - left, nodes, next);
      }
    }
    add_harm(damage, nodes, Treatment::relaxed);
  }

  Rung widening_rung(const ir::Node& node) {
    const auto [entry, is_new] = widening_ladder_of_.try_emplace(&node, ladders_.size());
    if (is_new) {
      ladders_.push_back(prices_.wider_activations(product_of(&node)));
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
      if (const auto product = biased_.find(node); product != biased_.end()) node = product->second;
      if (facts_.placement.integer_nodes.contains(node) && seen.insert(node).second &&
          facts_.choice_of(*node).activations.value_or(facts_.settings.activation_type()) != ElementType::uint16)
        nodes.push_back(node);
    };
    for (const ir::Value* value : members) {
      add(value->producer());
      for (const ir::Use& use : value->uses()) add(use.node);
    }
    if (any_pinned(nodes)) return;
    Harm harm{damage};
    for (const ir::Node* node : nodes) harm.cure.push_back(widening_rung(*node));
    harms_.push_back(std::move(harm));
  }

  void add_group(const qdq::ParamGroup& group, const ir::Values& members) {
    const QuantParams& params = facts_.recipe.activations.at(group.key());
    const double damage = calibrate::damage_of(group, params, facts_.observations);
    if (facts_.settings.mixes_activations() && is_8_bit(params.type)) return add_widening(damage, members);
    add_graded(damage, *group.measured, holders_of(members), Treatment::integer);
  }

  void add_dynamic_input(const qdq::Product& product) {
    const calibrate::Sensitivity* input = facts_.observations.sensitivity_of(product.input());
    if (!input) return;
    std::vector<const ir::Node*> readers;
    for (const ir::Use& use : product.input().uses()) {
      if (use.index == 0 && products_.contains(use.node) && qdq::is_dynamic(products_.at(use.node)->treatment))
        readers.push_back(use.node);
    }
    add_graded(product.treatment == Treatment::dynamic ? input->dynamic_damage() : input->per_token_damage(),
               product.input(), readers, product.treatment);
  }

  /// For weights that were not fitted: as if they were Gaussian, and all inputs alike.
  std::vector<double> estimated_noise(const qdq::Product& product) const {
    const calibrate::WeightScheme scheme = facts_.scheme_of(product);
    const calibrate::Sensitivity* input = facts_.observations.sensitivity_of(product.input());
    const double relative = scheme.type == ElementType::int4 ? 5e-3 : (scheme.seven_bits ? 1e-4 : 2.5e-5);
    std::vector<double> noise(product.layout.channels);
    const float* const weights = product.weight().values<float>().data();
    const double per_square = input ? relative * input->variance() : 0;
    for_each_channel_run(
        product.weight().shape(), product.layout.axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
          noise[channel] += per_square * std::transform_reduce(weights + begin, weights + end, weights + begin, 0.0);
        });
    return noise;
  }

  void add_weight(const qdq::Product& product) {
    const calibrate::Sensitivity* output = facts_.observations.sensitivity_of(product.output());
    if (!output) return;
    const auto fitted = facts_.weight_noise.find(product.name());
    const std::vector<double> noise = fitted != facts_.weight_noise.end() ? fitted->second : estimated_noise(product),
                              weights = output->channels();
    const double damage =
        noise.size() == weights.size() ? std::transform_reduce(noise.begin(), noise.end(), weights.begin(), 0.0) : 0;
    // A shared weight would then be stored twice.
    if (!facts_.is_narrow(product))
      return add_harm(damage, product.shares_weight() ? std::vector<const ir::Node*>{} : std::vector{product.node},
                      Treatment::excluded);
    if (!std::isfinite(damage)) return;
    result_.damage += damage;
    if (facts_.choice_of(*product.node).pinned) return;
    harms_.push_back({damage, {{ladders_.size(), 1}}});
    ladders_.push_back(prices_.wider_weights(product));
    subjects_.push_back({product.name(), product.node->op(), {}, ElementType::int8});
  }

  const Diagnosis& facts_;
  PriceList prices_;
  bool cheap_only_;
  std::unordered_map<const ir::Node*, const qdq::Product*> products_;
  std::vector<Ladder> ladders_;
  std::vector<Remedy::Change> subjects_;  // what each ladder changes; a treatment stands for any
  std::unordered_map<const ir::Node*, std::size_t> ladder_of_;
  std::unordered_map<const ir::Node*, std::size_t> widening_ladder_of_;
  std::unordered_map<const ir::Node*, const ir::Node*> biased_;  // the product whose bias a node adds
  std::vector<Harm> harms_;
  Remedies result_;
};

}  // namespace

void Remedy::apply(qdq::Choices& choices) const {
  for (const Change& change : changes) {
    qdq::NodeChoice& choice = choices[change.node];
    if (change.weights) choice.weights = change.weights;
    if (change.activations) choice.activations = change.activations;
    if (!change.treatment) continue;
    choice.treatment = std::max(choice.treatment, *change.treatment);
    choice.reason = choice.treatment == Treatment::excluded ? kFloatWeightsReason : kRelaxedReason;
  }
}

Remedies find_remedies(const Diagnosis& diagnosis, bool cheap_only) { return Doctor(diagnosis, cheap_only).run(); }

}  // namespace qfuse::job
