#include "pipeline/guard/regions.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/disjoint_sets.h"
#include "pipeline/guard/min_cut.h"
#include "qdq/op_table.h"

namespace qfuse::pipeline {
namespace {

/// Nodes that are on integers, or in float, together: a layer with its bias, or any node with the clamp after it.
struct Unit {
  std::vector<const ir::Node*> nodes;
  double integers = 0, floats = 0;  // times
  bool is_layer = false, is_dynamic = false, is_pinned = false;
  std::vector<std::size_t> suppliers;  // without which it leaves the integers too
};

/// A value that is converted if its producer is on one side, and any reader on the other.
struct Border {
  std::size_t producer;
  std::vector<std::size_t> readers;
  targets::CrossingTime time;
};

/// Unit 0 stands for all that is float already.
class Cutter {
 public:
  explicit Cutter(const TimedPlacement& timed, std::span<const Stake> stakes = {}) : fixed_time_(timed.timing.run) {
    add_units(timed);
    add_borders(timed);
    on_integers_.assign(units_.size(), true);
    on_integers_[0] = false;
    for (const auto& [damage, nodes] : stakes) {
      std::vector<std::size_t>& units = stakes_.emplace_back(damage, std::vector<std::size_t>{}).second;
      for (const ir::Node* node : nodes) units.push_back(unit_of(node));
    }
  }

  double time() const {
    double total = fixed_time_;
    for (std::size_t unit = 0; unit < units_.size(); ++unit)
      total += on_integers_[unit] ? units_[unit].integers : units_[unit].floats;
    for (const Border& border : borders_) total += time_of(border, on_integers_);
    return total;
  }

  /// Moves to float what pays if a unit of damage is worth `price` in time.
  std::vector<Region> cut(double price) { return move_to(best_sides(price)); }

  std::vector<Region> move_all() {
    std::vector<bool> sides(units_.size());
    std::transform(units_.begin(), units_.end(), sides.begin(), [](const Unit& unit) { return unit.is_pinned; });
    return move_to(std::move(sides));
  }

  double damage_left() const {
    double damage = 0;
    for (const auto& [each, units] : stakes_) damage += any_of(units, on_integers_) ? each : 0;
    return damage;
  }

 private:
  /// Returns what has moved, in its connected parts.
  std::vector<Region> move_to(std::vector<bool> sides) {
    const std::vector<bool> before = std::exchange(on_integers_, std::move(sides));
    DisjointSets parts;
    parts.add(units_.size());
    // Whatever one cost depends on is one part, so that the costs of the parts add up.
    const auto join_moved = [&](std::vector<std::size_t> units) {
      std::erase_if(units, [&](std::size_t unit) { return before[unit] == on_integers_[unit]; });
      for (const std::size_t unit : units) parts.join(unit, units[0]);
      return units.empty() ? 0 : units[0];
    };
    std::vector<Region> sums(units_.size());
    for (const Border& border : borders_) {
      std::vector<std::size_t> units = border.readers;
      units.push_back(border.producer);
      sums[join_moved(units)].time += time_of(border, on_integers_) - time_of(border, before);
    }
    for (const auto& [damage, units] : stakes_) {
      if (!any_of(units, on_integers_)) sums[join_moved(units)].gain += damage;
    }

    std::map<std::size_t, Region> regions;
    for (std::size_t index = 1; index < units_.size(); ++index) {
      if (before[index] == on_integers_[index]) continue;
      const Unit& unit = units_[index];
      Region& region = regions[parts.find(index)];
      region.time += sums[index].time + unit.floats - unit.integers;
      region.gain += sums[index].gain;
      if (unit.is_layer || std::ranges::all_of(unit.suppliers, [&](std::size_t other) { return on_integers_[other]; }))
        region.nodes.push_back(unit.nodes[0]);
    }
    std::vector<Region> result;
    result.reserve(regions.size());
    for (auto& [first, region] : regions) result.push_back(std::move(region));
    return result;
  }

  static bool any_of(const std::vector<std::size_t>& units, const std::vector<bool>& sides, bool side = true) {
    return std::ranges::any_of(units, [&](std::size_t unit) { return sides[unit] == side; });
  }

  static double time_of(const Border& border, const std::vector<bool>& sides) {
    if (!any_of(border.readers, sides, !sides[border.producer])) return 0;
    return sides[border.producer] ? border.time.to_floats : border.time.to_integers;
  }

  std::size_t unit_of(const ir::Node* node) const {
    const auto found = unit_of_.find(node);
    return found == unit_of_.end() ? 0 : found->second;
  }

  /// A dynamic layer takes and gives floats.
  std::size_t side_of(const ir::Node* node) const { return units_[unit_of(node)].is_dynamic ? 0 : unit_of(node); }

  void add_units(const TimedPlacement& timed) {
    std::unordered_map<const ir::Node*, const ir::Node*> biased;
    for (const qdq::Layer& layer : timed.placement.layers) {
      if (layer.bias && layer.bias->node != layer.node) biased[layer.bias->node] = layer.node;
    }
    for (const auto& [node, time] : timed.timing.nodes) {
      const qdq::NodeChoice choice = qdq::choice_for(timed.choices, node->display_name());
      const bool is_layer = has_role(*node, qdq::Role::layer),
                 is_dynamic = qdq::is_dynamic(choice.treatment) && time.dynamic > 0;
      if (!timed.placement.integer_nodes.contains(node) && !(is_layer && is_dynamic)) {
        fixed_time_ += is_dynamic ? time.dynamic : time.floats;
        continue;
      }
      const bool follows = has_role(*node, qdq::Role::clamp) && node->input(0)->sole_consumer();
      std::size_t index = unit_of(biased.contains(node) ? biased.at(node)
                                  : follows             ? node->input(0)->producer()
                                                        : nullptr);
      if (index == 0) {
        index = units_.size();
        units_.push_back({.is_layer = is_layer, .is_dynamic = is_dynamic});
      }
      Unit& unit = units_[unit_of_[node] = index];
      unit.nodes.push_back(node);
      unit.floats += time.floats;
      unit.integers += biased.contains(node) ? 0 : is_dynamic ? time.dynamic : time.integers;
      unit.is_pinned |= choice.pinned;
    }
  }

  void add_borders(const TimedPlacement& timed) {
    for (const auto& [value, time] : timed.timing.crossings) {
      if (value->type.element != ElementType::float32) continue;
      Border border{side_of(value->producer()), {}, time};
      if (value->is_graph_output()) border.readers.push_back(0);
      for (const auto [node, index] : value->uses()) {
        const std::size_t reader = side_of(node);
        if (reader == border.producer || node->is("Shape")) continue;
        border.readers.push_back(reader);
        if (reader > 0 && border.producer > 0 && !units_[reader].is_layer)
          units_[reader].suppliers.push_back(border.producer);
      }
      if (!border.readers.empty()) borders_.push_back(std::move(border));
    }
  }

  std::vector<bool> best_sides(double price) const {
    Network network;
    std::vector<std::size_t> nodes(units_.size(), Network::kSink);  // the source's side is that of the integers
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (on_integers_[unit]) nodes[unit] = units_[unit].is_pinned ? Network::kSource : network.add_node();
    }
    // A node that is on the integers' side if any of the units is.
    const auto any_integer = [&](const std::vector<std::size_t>& units) {
      const std::size_t any = network.add_node();
      for (const std::size_t unit : units) network.add_edge(nodes[unit], any, INFINITY);
      return any;
    };

    for (std::size_t index = 0; index < units_.size(); ++index) {
      const Unit& unit = units_[index];
      network.add_edge(Network::kSource, nodes[index], unit.floats - unit.integers);
      network.add_edge(nodes[index], Network::kSink, unit.integers - unit.floats);
      for (const std::size_t supplier : unit.suppliers) {
        if (!unit.is_pinned) network.add_edge(nodes[index], nodes[supplier], INFINITY);
      }
    }
    for (const auto& [producer, readers, time] : borders_) {
      network.add_edge(any_integer(readers), nodes[producer], time.to_integers);
      const std::size_t all_integer = network.add_node();
      for (const std::size_t reader : readers) network.add_edge(all_integer, nodes[reader], INFINITY);
      network.add_edge(nodes[producer], all_integer, time.to_floats);
    }
    for (const auto& [damage, units] : stakes_) network.add_edge(any_integer(units), Network::kSink, price * damage);

    const std::vector<bool> sides = std::move(network).source_side();
    std::vector<bool> result(units_.size());
    for (std::size_t unit = 0; unit < units_.size(); ++unit) result[unit] = sides[nodes[unit]];
    return result;
  }

  double fixed_time_;
  std::vector<Unit> units_{1};
  std::unordered_map<const ir::Node*, std::size_t> unit_of_;
  std::vector<Border> borders_;
  std::vector<std::pair<double, std::vector<std::size_t>>> stakes_;
  std::vector<bool> on_integers_;  // by unit
};

}  // namespace

double time_added_by(std::span<const Region> regions) {
  double time = 0;
  for (const Region& region : regions) time += region.time;
  return time;
}

double TimedPlacement::time() const { return Cutter(*this).time(); }

std::vector<Region> TimedPlacement::slower_regions() const { return Cutter(*this).cut(0); }

std::vector<Region> TimedPlacement::all_regions() const { return Cutter(*this).move_all(); }

std::vector<Region> TimedPlacement::regions_by_gain(std::span<const Stake> stakes) const {
  // At first, all the damage is worth this share of the time. A higher price only ever adds to what a lower one moved.
  constexpr double kLeastShare = 0.01, kRise = 1.25;
  constexpr int kCuts = 90;
  Cutter cutter(*this, stakes);
  std::vector<Region> regions;
  double price = kLeastShare * cutter.time() / cutter.damage_left();
  for (int turn = 0; turn < kCuts && cutter.damage_left() > 0; ++turn, price *= kRise) {
    std::vector<Region> moved = cutter.cut(price);
    std::ranges::stable_sort(moved, {},
                             [&](const Region& region) { return region.gain > 0 ? region.time / region.gain : 0; });
    std::ranges::move(moved, std::back_inserter(regions));
  }
  return regions;
}

}  // namespace qfuse::pipeline
