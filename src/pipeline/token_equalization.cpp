#include "pipeline/token_equalization.h"

#include <numeric>

#include "calibrate/equalize/block_balance.h"
#include "calibrate/equalize/token_errors.h"
#include "qdq/rotation.h"

namespace qfuse::pipeline {
namespace {

using calibrate::TokenErrors;

/// The layers that read one value. Names and contents outlast the changes to the model.
struct Readers {
  std::set<std::string> names;
  std::vector<std::size_t> contents;
  std::int64_t channels = 0;
};

class TokenEqualizer {
 public:
  TokenEqualizer(FloatModel& source, const Settings& settings, Recipe& recipe)
      : source_(source), settings_(settings), recipe_(recipe) {
    std::unordered_map<const ir::Value*, std::size_t> index_of;
    for (const qdq::Layer& layer : placement().layers) {
      const bool takes_part = settings.packs ? layer.is_matrix() : layer.treatment == Treatment::per_token;
      if (!takes_part || !layer.has_plain_channels() || layer.input().constant()) continue;
      const auto [entry, is_new] = index_of.try_emplace(&layer.input(), inputs_.size());
      Readers& readers = is_new ? inputs_.emplace_back() : inputs_[entry->second];
      readers.names.insert(layer.name());
      readers.contents.push_back(content_of(layer));
      readers.channels = layer.input_channels();
      index_of_layer_[layer.name()] = entry->second;
    }
  }

  void choose_scales(Survey& survey, Precedent& precedent) const {
    std::vector<Gain> gains;
    for (const TokenErrors::Estimate& estimate : measure(survey)) {
      for (const std::size_t content : inputs_[gains.size()].contents) {
        if (!estimate.scales.empty()) precedent.inputs.try_emplace(content, estimate.scales);
      }
      const double damage = std::min(estimate.plain_damage, estimate.rotated_damage);
      gains.push_back({damage, damage * estimate.share_left});
    }
    mark_worthwhile(gains, policy::kScalingTime, &Precedent::Input::is_worth_a_node, precedent);
  }

  void choose_scales_for_blocks(Survey& survey, Precedent& precedent) const {
    const ir::Model as_run = survey.as_run(source_.model);
    std::vector<calibrate::BlockBalance> balances;
    balances.reserve(inputs_.size());
    std::vector<calibrate::Watch> watches;
    for (const std::vector<qdq::Layer>& layers : layers_in(placement())) {
      calibrate::BlockBalance& balance = balances.emplace_back(layers);
      const std::string& name = layers[0].input().name();
      if (as_run.find_value(name))
        watches.push_back({name, 0, std::bind_front(&calibrate::BlockBalance::add, &balance)});
    }
    const auto samples = spread_of(survey.samples().for_fitting(), survey.affordable(policy::kSizingSamples));
    survey.complete({}, samples, std::move(watches), samples.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const auto [scales, gain] = balances[i].result();
      for (const std::size_t content : inputs_[i].contents) {
        if (!scales.empty()) precedent.inputs.try_emplace(content, scales, gain >= policy::kGainForScalingNode);
      }
    }
  }

  void choose_rotations(Survey& survey, Precedent& precedent) const {
    std::vector<Gain> gains;
    for (const TokenErrors::Estimate& estimate : measure(survey))
      gains.push_back({estimate.plain_damage, estimate.rotated_damage});
    mark_worthwhile(gains, policy::kRotationTime, &Precedent::Input::is_rotated, precedent);
  }

  calibrate::Rescaled scale(const Precedent& precedent) {
    const qdq::Placement placed = placement();
    const calibrate::ChannelMap map = calibrate::map_channels(source_.model.graph(), placed, {}, true);
    std::map<std::size_t, std::vector<const calibrate::MappedValue*>> regions;  // by their first factor
    for (const calibrate::MappedValue& mapped : map.values) regions[mapped.factors[0]].push_back(&mapped);
    const std::vector<std::vector<qdq::Layer>> layers = layers_in(placed);
    std::set<const ir::Value*> taken;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Precedent::Input* input = find(precedent, inputs_[i]);
      const ir::Value& value = layers[i][0].input();
      if (!input || input->scales.empty() || taken.contains(&value)) continue;
      const calibrate::MappedValue* own = map.find(&value);
      const auto is_free = [&](const calibrate::MappedValue* mapped) {
        return !mapped->needs_new_node && mapped->factors == own->factors && !taken.contains(mapped->value);
      };
      if (own && !map.frozen[own->factors[0]] && std::ranges::all_of(regions.at(own->factors[0]), is_free)) {
        for (const calibrate::MappedValue* mapped : regions.at(own->factors[0])) {
          recipe_.equalization.push_back(describe(*mapped, input->scales));
          taken.insert(mapped->value);
        }
      } else if (input->is_worth_a_node) {
        recipe_.equalization.push_back({.name = value.name(),
                                        .scales = input->scales,
                                        .native = false,
                                        .needs_new_node = true,
                                        .absorbers = inputs_[i].names});
        taken.insert(&value);
      }
    }
    return apply_equalization(source_, recipe_);
  }

  calibrate::Rescaled rotate(const Precedent& precedent) {
    for (const Readers& readers : inputs_) {
      const Precedent::Input* input = find(precedent, readers);
      if (!input || !input->is_rotated) continue;
      for (const std::string& name : readers.names) recipe_.rotations[name] = qdq::rotation_block(readers.channels);
    }
    return apply_rotations(source_, recipe_);
  }

 private:
  struct Gain {
    double before = 0, after = 0;  // the damage
  };

  qdq::Placement placement() const { return settings_.place(source_.model.graph(), recipe_.choices); }

  std::vector<std::vector<qdq::Layer>> layers_in(const qdq::Placement& placed) const {
    std::vector<std::vector<qdq::Layer>> layers(inputs_.size());
    for (const qdq::Layer& layer : placed.layers) {
      if (const auto index = index_of_layer_.find(layer.name()); index != index_of_layer_.end())
        layers[index->second].push_back(layer);
    }
    return layers;
  }

  static const Precedent::Input* find(const Precedent& precedent, const Readers& readers) {
    const auto found = precedent.inputs.find(readers.contents[0]);
    return found == precedent.inputs.end() ? nullptr : &found->second;
  }

  std::vector<TokenErrors::Estimate> measure(Survey& survey) const {
    std::vector<TokenErrors> errors;
    errors.reserve(inputs_.size());
    std::vector<calibrate::GradientWatch> watches;
    for (const std::vector<qdq::Layer>& layers : layers_in(placement())) {
      watches.push_back({layers[0].input().name(), inputs_[errors.size()].names,
                         std::bind_front(&TokenErrors::add, &errors.emplace_back(layers))});
    }
    survey.watch_gradients(std::move(watches));
    std::vector<TokenErrors::Estimate> estimates(errors.size());
    std::ranges::transform(errors, estimates.begin(), &TokenErrors::estimate);
    return estimates;
  }

  /// Goes from the greatest gain down, while a step buys enough. `time` is what all the steps would add to the model's.
  void mark_worthwhile(const std::vector<Gain>& gains, double time, bool Precedent::Input::* mark,
                       Precedent& precedent) const {
    double damage = 0, count = 0;
    for (const Gain& gain : gains) {
      damage += gain.before;
      count += gain.before > 0 ? 1 : 0;
    }
    std::vector<std::size_t> order(gains.size());
    std::iota(order.begin(), order.end(), 0);
    const auto gain_of = [&](std::size_t i) { return gains[i].before - gains[i].after; };
    std::ranges::stable_sort(order, std::greater(), gain_of);
    const double enough = policy::damage_at(settings_.bar_db() + policy::kComfortOfTokensDb);
    const double least_share = 1 - policy::damage_at(policy::kDbPerTime * time / count);
    for (const std::size_t i : order) {
      if (!(gain_of(i) > least_share * damage) || damage < enough) break;
      damage -= gain_of(i);
      for (const std::size_t content : inputs_[i].contents) precedent.inputs[content].*mark = true;
    }
  }

  FloatModel& source_;
  const Settings& settings_;
  Recipe& recipe_;
  std::vector<Readers> inputs_;
  std::map<std::string, std::size_t> index_of_layer_;
};

}  // namespace

calibrate::Rescaled equalize_tokens(FloatModel& source, const Settings& settings, Survey& survey, Recipe& recipe,
                                    Precedent& precedent) {
  TokenEqualizer equalizer(source, settings, recipe);
  equalizer.choose_scales(survey, precedent);
  calibrate::Rescaled changes = equalizer.scale(precedent);
  equalizer.choose_rotations(survey, precedent);
  calibrate::Rescaled rotated = equalizer.rotate(precedent);
  changes.values.merge(rotated.values);
  for (const auto& [name, origin] : rotated.origins)
    changes.origins[name] = changes.origins.contains(origin) ? changes.origins.at(origin) : origin;
  return changes;
}

void equalize_blocks(FloatModel& source, const Settings& settings, Survey& survey, Recipe& recipe,
                     Precedent& precedent) {
  TokenEqualizer equalizer(source, settings, recipe);
  equalizer.choose_scales_for_blocks(survey, precedent);
  equalizer.scale(precedent);
}

void equalize_tokens_like(const Precedent& precedent, FloatModel& source, const Settings& settings, Recipe& recipe) {
  TokenEqualizer equalizer(source, settings, recipe);
  equalizer.scale(precedent);
  equalizer.rotate(precedent);
}

}  // namespace qfuse::pipeline
