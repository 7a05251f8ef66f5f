#include "calibrate/equalize/terms.h"

#include <numeric>

#include "core/shape.h"
#include "qdq/relevance.h"

namespace qfuse::calibrate {
namespace {

constexpr double kLargestFactor = 1024;

/// Other data will take some channels well beyond what the samples showed. In a tensor's common range they had room.
constexpr double kHeadroom = 1.4;

/// Too little was seen of such a channel to narrow its range.
bool is_unknown(const ChannelStatistics& statistics, std::size_t channel) {
  constexpr std::size_t kFewestScenes = 8, kFewestValues = 32;
  return statistics.distinct_values() < kFewestValues ||
         statistics.channels()[channel].active_scenes < std::clamp<std::size_t>(statistics.scenes(), 1, kFewestScenes);
}

/// Per channel, the damage of a unit error. Without gradients, the tensor's own relative error counts.
std::vector<double> channel_weights(const Evidence& evidence, const ir::Value& value,
                                    const ChannelStatistics& statistics) {
  const std::size_t count = statistics.channels().size();
  const auto found = evidence.sensitivities.find(value.name());
  if (found != evidence.sensitivities.end() && found->second.channels().size() == count)
    return found->second.channels();
  double power = 0;
  for (const ChannelStatistics::Channel& channel : statistics.channels())
    power += channel.squares / statistics.values_per_channel();
  return std::vector<double>(count, power > 0 ? 1 / power : 0);
}

ActivationTerm activation_term(const Evidence& evidence, const MappedValue& mapped, const ChannelStatistics& statistics,
                               std::span<const float> shifts) {
  ActivationTerm term{.factors = mapped.factors, .weights = channel_weights(evidence, *mapped.value, statistics)};
  Range relevant = qdq::relevant_range(*mapped.value);
  const auto addend = qdq::addend_of(*mapped.value);
  const MappedValue* other = addend && addend->second.min == 0 ? evidence.map.find(addend->first) : nullptr;
  const ChannelStatistics* added = other && other->factors == mapped.factors ? evidence.statistics_of(*other) : nullptr;
  const std::vector<Range> ranges = statistics.expected_ranges(),
                           added_ranges = added ? added->expected_ranges() : std::vector<Range>{};
  double widest = 0;
  for (std::size_t channel = 0; channel < mapped.factors.size(); ++channel) {
    const Range range = ranges[channel];
    if (added) relevant.min = -added_ranges[channel].max;
    const float shift = shifts.empty() ? 0 : shifts[channel];
    term.above.push_back(
        std::max(std::min({range.max, relevant.max, mapped.ceiling.value_or(INFINITY)}) - shift, 0.0F));
    term.below.push_back(std::max(shift - std::max(range.min, relevant.min), 0.0F));
    widest = std::max(widest, term.above.back() + term.below.back());
  }
  for (std::vector<double>* reaches : {&term.above, &term.below}) {
    const double longest = std::ranges::max(*reaches);
    for (double& reach : *reaches) reach = std::min(reach * kHeadroom, longest);
  }
  // A few samples can make a channel seem not to matter, and it must not be squeezed to nothing for that.
  const auto span = [&](std::size_t channel) {
    return std::max(term.above[channel] + term.below[channel], widest / 64);
  };
  double mean = 0;
  for (std::size_t channel = 0; channel < term.weights.size(); ++channel)
    mean += term.weights[channel] * std::pow(span(channel), 2) / static_cast<double>(term.weights.size());
  for (std::size_t channel = 0; channel < term.weights.size() && widest > 0; ++channel) {
    const double floor = statistics.channels()[channel].squares > 0 ? 0.01 * mean / std::pow(span(channel), 2) : 0;
    term.weights[channel] = (term.weights[channel] + floor) / (255.0 * 255 * 12);
  }
  return term;
}

WeightTerm weight_term(const Evidence& evidence, const qdq::Layer& layer, const Equalizer::Options& options,
                       const MappedValue& input, const ChannelStatistics& statistics) {
  const formats::WeightFormat format = options.format_of(layer);
  const bool is_tied = options.is_tied_head && options.is_tied_head(layer);
  // GPTQ leaves about this much of the weights' rounding.
  constexpr double kUncompensated = 0.3;
  constexpr std::int64_t kMostRows = 48;
  const Shape& shape = layer.weight().shape();
  const std::int64_t taps = element_count(shape, 2, shape.size()), groups = layer.groups();
  const std::int64_t inputs = layer.input_channels() / groups, outputs = layer.layout.channels / groups;
  const std::int64_t stride = format.per_channel ? divide_up(outputs, kMostRows) : 1;
  const std::int64_t output_step = layer.layout.axis == 0 ? inputs : 1,
                     input_step = layer.layout.axis == 0 ? 1 : outputs;
  const MappedValue& output = *evidence.map.find(&layer.output());
  const auto sensitivity = evidence.sensitivities.find(layer.output().name());
  const std::vector<double> weights =
      sensitivity == evidence.sensitivities.end() ? std::vector<double>{} : sensitivity->second.channels();
  WeightTerm term{.one_scale = !format.per_channel};
  if (std::ssize(weights) != layer.layout.channels || (inputs == 1 && format.per_channel)) return term;
  const double noise = (is_tied ? 1 : kUncompensated) / std::pow(format.limits().max - format.limits().min, 2) / 3;
  const float* const values = layer.weight().values<float>().data();
  for (std::int64_t group = 0; group < groups; ++group) {
    WeightRows& rows = term.groups.emplace_back();
    for (std::int64_t channel = group * inputs; channel < (group + 1) * inputs; ++channel) {
      rows.factors.push_back(input.factors[channel]);
      const double offset = is_tied ? statistics.mean(channel) : 0;  // a fitted bias takes its error up
      rows.powers.push_back((statistics.variance(channel) + offset * offset) * static_cast<double>(taps));
    }
    for (std::int64_t row = 0; row < outputs; row += stride) {
      // The row stands for those up to the next. A tied head's are of one size, and a few hold nearly all that matters.
      const std::int64_t channel = group * outputs + row;
      const auto first = weights.begin() + channel;
      const double stake = !is_tied ? *first * static_cast<double>(stride)
                                    : std::accumulate(first, first + std::min(stride, outputs - row), 0.0);
      std::vector<float> magnitudes(inputs);
      for (std::int64_t i = 0; i < inputs; ++i) {
        const float* filter = values + (group * inputs * outputs + row * output_step + i * input_step) * taps;
        for (std::int64_t tap = 0; tap < taps; ++tap) magnitudes[i] = std::max(magnitudes[i], std::abs(filter[tap]));
      }
      rows.rows.push_back({std::move(magnitudes), stake * noise, output.factors[channel]});
    }
  }
  return term;
}

void bound_factors(BalanceProblem& problem, const MappedValue& mapped, const ChannelStatistics* statistics,
                   bool fixed) {
  const std::vector<Range> ranges = statistics && mapped.ceiling ? statistics->expected_ranges() : std::vector<Range>{};
  for (std::size_t channel = 0; channel < mapped.factors.size(); ++channel) {
    double &least = problem.least[mapped.factors[channel]], &most = problem.most[mapped.factors[channel]];
    if (fixed || (statistics && is_unknown(*statistics, channel))) least = most = 1;
    if (!mapped.ceiling) continue;
    // The Clip stays as it is, so a channel may grow only until it meets the ceiling.
    most = 1;
    least = std::clamp<double>(statistics ? kHeadroom * ranges[channel].max / *mapped.ceiling : 1, least, 1);
  }
}

}  // namespace

const ChannelStatistics* Evidence::statistics_of(const MappedValue& mapped) const {
  const auto found = statistics.find(mapped.value);
  if (found == statistics.end() || found->second.channels().size() != mapped.factors.size()) return nullptr;
  const bool finite =
      std::ranges::all_of(found->second.channels(), [](const auto& channel) { return std::isfinite(channel.squares); });
  return finite ? &found->second : nullptr;
}

std::vector<float> shifts_of(const Evidence& evidence, const MappedValue& mapped) {
  const ChannelStatistics* statistics = evidence.statistics_of(mapped);
  if (!mapped.shiftable || !statistics) return {};
  std::vector<float> shifts;
  const std::vector<Range> ranges = statistics->expected_ranges();
  double gain = 0;
  for (std::size_t channel = 0; channel < mapped.factors.size(); ++channel) {
    if (is_unknown(*statistics, channel) || evidence.map.frozen[mapped.factors[channel]]) return {};
    const Range range = ranges[channel];
    shifts.push_back((range.min + range.max) / 2);
    gain += range.max > range.min ? std::abs(shifts.back()) / std::max(-range.min, range.max) : 1;
  }
  return gain > 0.1 * static_cast<double>(shifts.size()) ? shifts : std::vector<float>{};
}

BalanceProblem balance_problem(const Evidence& evidence, const Equalizer::Options& options,
                               FunctionRef<bool(const MappedValue&)> may_change) {
  const ChannelMap& map = evidence.map;
  BalanceProblem problem;
  for (const bool frozen : map.frozen) {
    problem.least.push_back(frozen ? 1 : 1 / kLargestFactor);
    problem.most.push_back(frozen ? 1 : kLargestFactor);
  }
  for (const MappedValue& mapped : map.values) {
    const ChannelStatistics* statistics = evidence.statistics_of(mapped);
    bound_factors(problem, mapped, statistics,
                  !may_change(mapped) || (!statistics && evidence.statistics.contains(mapped.value)));
  }
  const auto add_activation = [&](const ir::Value* value) {
    const MappedValue* mapped = map.find(value);
    const ChannelStatistics* statistics = mapped ? evidence.statistics_of(*mapped) : nullptr;
    if (!statistics) return;
    const std::vector<float> shifts = may_change(*mapped) ? shifts_of(evidence, *mapped) : std::vector<float>{};
    problem.activations.push_back(activation_term(evidence, *mapped, *statistics, shifts));
  };
  for (const qdq::ParamGroup& group : evidence.placement.groups) add_activation(group.measured);
  std::unordered_set<const ir::Value*> dynamic_inputs;
  for (const qdq::Layer& layer : evidence.placement.layers) {
    if (qdq::is_dynamic(layer.treatment) && dynamic_inputs.insert(&layer.input()).second)
      add_activation(&layer.input());
    const MappedValue* input = map.find(&layer.input());
    const ChannelStatistics* statistics = input ? evidence.statistics_of(*input) : nullptr;
    if (statistics && input->absorbers.contains(layer.node))
      problem.weights.push_back(weight_term(evidence, layer, options, *input, *statistics));
  }
  return problem;
}

}  // namespace qfuse::calibrate
