#include "calibrate/equalize/equalize.h"

#include "calibrate/equalize/terms.h"
#include "core/disjoint_sets.h"

namespace qfuse::calibrate {
namespace {

/// The values that share factors, directly or through others. They are equalized together or not at all.
struct Region {
  double untouched = 0;   // the damage as it is
  double folded = 0;      // with no new node
  double with_nodes = 0;  // with the new nodes that it needs
  double new_nodes = 0;
  bool splits_integers = false;
  const Balance* chosen = nullptr;
};

void add_damage(std::map<std::size_t, Region>& regions, DisjointSets& sets, const Balance& result,
                double Region::* sum) {
  for (std::size_t factor = 0; factor < result.damage.size(); ++factor)
    regions[sets.find(factor)].*sum += result.damage[factor];
}

/// Gives new nodes first to the regions that gain most for them.
void choose_regions(std::map<std::size_t, Region>& regions, const Balance& folded, const Balance& with_nodes,
                    const Equalizer::Options& options) {
  // A region is left alone unless its damage falls to these shares.
  constexpr double kFoldedShare = 0.9, kWithNodesShare = 0.7;
  // Each new node must take away this share of the model's damage.
  constexpr double kLeastGain = 0.003, kLeastComfortGain = 0.02;
  std::vector<Region*> order;
  double damage = 0;
  for (auto& [first, region] : regions) {
    if (region.folded < kFoldedShare * region.untouched) region.chosen = &folded;
    const bool is_allowed = region.new_nodes > 0 && (options.may_split_integers || !region.splits_integers);
    if (is_allowed && region.with_nodes < kWithNodesShare * region.folded) order.push_back(&region);
    damage += region.chosen ? region.folded : region.untouched;
  }
  const auto gain = [](const Region* region) { return region->folded - region->with_nodes; };
  std::ranges::stable_sort(order, std::greater(),
                           [&](const Region* region) { return gain(region) / region->new_nodes; });
  for (Region* region : order) {
    const double share = gain(region) / damage / region->new_nodes;
    const bool needed = damage > options.tolerable
                            ? share > kLeastGain
                            : damage > options.comfortable && !region->splits_integers && share > kLeastComfortGain;
    if (!needed && gain(region) < damage / 2) continue;
    region->chosen = &with_nodes;
    damage -= gain(region);
  }
}

}  // namespace

Equalizer::Equalizer(const ir::Graph& graph, const qdq::Placement& placement, const std::set<std::string>& kept)
    : placement_(placement), map_(map_channels(graph, placement, kept)) {}

std::vector<Watch> Equalizer::watches(const Scene& scene) {
  std::unordered_set<const ir::Value*> rounded;
  for (const qdq::ParamGroup& group : placement_.groups) rounded.insert(group.measured);
  for (const qdq::Layer& layer : placement_.layers) rounded.insert(&layer.input());
  std::vector<Watch> watches;
  for (const MappedValue& mapped : map_.values) {
    if (!rounded.contains(mapped.value) && !mapped.ceiling) continue;
    watches.push_back(
        {mapped.value->name(), mapped.trailing_axes,
         [&scene, &statistics = statistics_[mapped.value]](const kernels::Context& context, const Tensor& values) {
           statistics.add(context, values, scene);
         }});
  }
  return watches;
}

std::optional<std::size_t> Equalizer::trailing_axes_of(const ir::Value& value) const {
  const MappedValue* mapped = map_.find(&value);
  return mapped ? std::optional(mapped->trailing_axes) : std::nullopt;
}

std::vector<float> Equalizer::extremes_of(const ir::Value& value, const ScaledValue& scaled) const {
  const auto found = statistics_.find(&value);
  std::vector<float> extremes;
  if (found == statistics_.end() || found->second.channels().size() != scaled.scales.size()) return extremes;
  for (std::size_t channel = 0; channel < scaled.scales.size(); ++channel) {
    const Range seen = found->second.channels()[channel].bounds();
    const float shift = scaled.shifts.empty() ? 0 : scaled.shifts[channel];
    for (const float end : {seen.min, seen.max}) extremes.push_back((end - shift) / scaled.scales[channel]);
  }
  return extremes;
}

std::vector<ScaledValue> Equalizer::choose(const std::map<std::string, Sensitivity>& sensitivities,
                                           const Options& options) const {
  constexpr int kIterations = 40;
  const Evidence evidence{placement_, map_, statistics_, sensitivities};
  const auto is_free = [](const MappedValue& mapped) { return !mapped.needs_new_node; };
  const Balance untouched = balance(balance_problem(evidence, options, [](const MappedValue&) { return false; }), 0);
  const Balance folded = balance(balance_problem(evidence, options, is_free), kIterations);
  const Balance with_nodes =
      options.may_add_nodes
          ? balance(balance_problem(evidence, options, [](const MappedValue&) { return true; }), kIterations)
          : folded;
  DisjointSets sets;
  sets.add(map_.frozen.size());
  for (const MappedValue& mapped : map_.values) {
    for (const std::size_t factor : mapped.factors) sets.join(mapped.factors[0], factor);
  }
  std::map<std::size_t, Region> regions;
  add_damage(regions, sets, untouched, &Region::untouched);
  add_damage(regions, sets, folded, &Region::folded);
  add_damage(regions, sets, with_nodes, &Region::with_nodes);
  for (const MappedValue& mapped : map_.values) {
    Region& region = regions[sets.find(mapped.factors[0])];
    region.new_nodes += mapped.needs_new_node ? 1 : 0;
    region.splits_integers |= mapped.splits_integers;
  }
  choose_regions(regions, folded, with_nodes, options);

  std::vector<ScaledValue> result;
  for (const MappedValue& mapped : map_.values) {
    const Balance* chosen = regions[sets.find(mapped.factors[0])].chosen;
    if (!chosen || (chosen == &folded && !is_free(mapped))) continue;
    ScaledValue scaled = describe(mapped, {}, shifts_of(evidence, mapped));
    scaled.region = sets.find(mapped.factors[0]);
    for (const std::size_t factor : mapped.factors)
      scaled.scales.push_back(static_cast<float>(chosen->factors[factor]));
    if (scaled.shifts.empty() && std::ranges::all_of(scaled.scales, [](float scale) { return scale == 1; })) continue;

    result.push_back(std::move(scaled));
  }
  return result;
}

}  // namespace qfuse::calibrate
