#include "pipeline/sized/channel_bits.h"

#include <numeric>

#include "core/shape.h"
#include "core/strided.h"
#include "pipeline/precedent.h"
#include "pipeline/sized/forms.h"
#include "qdq/narrow_storage.h"

namespace qfuse::pipeline {

ChannelBits::ChannelBits(const FloatModel& source, const Settings& settings, const qdq::Choices& choices)
    : settings_(settings), widths_(allowed_bits(settings)) {
  // Any other runtime has only the types of its own ops.
  if (!settings.stores_odd_bits())
    widths_ = settings.runtime().takes_weights(ElementType::int4) ? std::vector{4, 8} : std::vector{8};
  std::unordered_map<std::size_t, std::size_t> by_content;
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    const qdq::NodeChoice choice = qdq::choice_for(choices, layer.name());
    if (choice.treatment != Treatment::relaxed || (choice.pinned && choice.weights) || source.is_tied_head(layer))
      continue;
    const auto [entry, is_new] = by_content.try_emplace(content_of(layer), weights_.size());
    (is_new ? weights_.emplace_back() : weights_[entry->second]).layers.push_back(layer);
  }
}

void ChannelBits::add(const qdq::Layer& layer, const Tensor& values, const Tensor& gradient, Outputs& sums) {
  const std::int64_t channels = layer.layout.channels;
  const std::size_t axis = values.rank() - 1 - layer.trailing_axes();
  if (axis >= values.rank() || values.shape()[axis] != channels) return;
  for (std::vector<double>* each : {&sums.gradient_squares, &sums.values, &sums.squares}) each->resize(channels);
  const float *y = values.values<float>().data(), *g = gradient.values<float>().data();
  for_each_channel_run(values.shape(), axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
    const double slope = std::transform_reduce(g + begin, g + end, g + begin, 0.0);
    const double squares = std::transform_reduce(y + begin, y + end, y + begin, 0.0);
    if (!std::isfinite(slope + squares)) return;
    sums.gradient_squares[channel] += slope;
    sums.values[channel] += std::reduce(y + begin, y + end, 0.0);
    sums.squares[channel] += squares;
  });
  sums.count += static_cast<double>(values.size()) / static_cast<double>(channels);
}

void ChannelBits::measure_sensitivity(Survey& survey) {
  std::vector<calibrate::GradientWatch> watches;
  for (Weight& weight : weights_) {
    for (const qdq::Layer& layer : weight.layers) {
      watches.push_back({layer.output().name(), {}, [&](const Tensor& values, const Tensor& gradient) {
                           add(layer, values, gradient, weight.outputs);
                         }});
    }
  }
  survey.watch_gradients(std::move(watches), policy::kSizingSamples);
}

std::vector<double> ChannelBits::channel_damages(const Weight& weight, double usual_factor) const {
  const qdq::Layer& layer = weight.layers[0];
  const auto& [gradient_squares, values, squares, count] = weight.outputs;
  std::vector<double> damages(layer.layout.channels, usual_factor *
                                                         assumed_damage(static_cast<double>(layer.weight().size())) /
                                                         static_cast<double>(layer.layout.channels));
  // The fit moves a change of the mean into the bias.
  for (std::size_t i = 0; count > 0 && i < damages.size(); ++i)
    damages[i] = gradient_squares[i] * std::max(squares[i] / count - std::pow(values[i] / count, 2), 0.0);
  return damages;
}

double ChannelBits::bytes_of(const qdq::Layer& layer, int bits) const {
  const Shape& shape = layer.weight().shape();
  if (settings_.stores_odd_bits()) return qdq::stored_bytes(shape, bits) - qdq::stored_bytes(shape, 8);
  if (bits == 8) return 0;
  const std::int64_t block_size =
      settings_.weight_format(layer, {{layer.name(), {.weights = ElementType::int4}}}).block_size;
  const std::int64_t blocks =
      block_size > 0 ? layer.layout.channels * divide_up(layer.input_channels(), block_size) : 0;
  return static_cast<double>(blocks) * (sizeof(float) + 0.5) - static_cast<double>(layer.weight().size()) / 2;
}

std::vector<Offers> ChannelBits::offers() const {
  std::vector<double> ratios;
  for (const Weight& weight : weights_) {
    if (weight.outputs.count == 0) continue;
    const std::vector<double> damages = channel_damages(weight, 1);
    ratios.push_back(std::reduce(damages.begin(), damages.end()) /
                     assumed_damage(static_cast<double>(weight.layers[0].weight().size())));
  }
  std::ranges::sort(ratios);

  std::vector<Offers> all;
  for (const Weight& weight : weights_) {
    const qdq::Layer& layer = weight.layers[0];
    const std::vector<double> damages = channel_damages(weight, ratios.empty() ? 1 : ratios[ratios.size() / 2]);
    const Shape& shape = layer.weight().shape();
    std::vector<double> peaks(shape[layer.layout.axis]), squares(peaks.size());
    const float* values = layer.weight().values<float>().data();
    for_each_channel_run(shape, layer.layout.axis, [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
      for (const double value : std::span(values + begin, values + end)) {
        peaks[channel] = std::max(peaks[channel], value * value);
        squares[channel] += value * value;
      }
    });
    const double length = static_cast<double>(layer.weight().size()) / static_cast<double>(peaks.size());
    double damage = 0;  // of a step as large as the peak
    for (std::size_t i = 0; i < damages.size(); ++i) {
      const std::size_t channel = i % peaks.size();  // the groups of a ConvTranspose share their scales
      if (squares[channel] > 0) damage += damages[i] * length * peaks[channel] / 12 / squares[channel];
    }
    Offers& offers = all.emplace_back();
    for (const int bits : widths_)
      offers.push_back({bytes_of(layer, bits), damage / std::pow((1 << (bits - 1)) - 0.5, 2)});
  }
  return all;
}

void ChannelBits::choose(double bytes, qdq::Choices& choices) const {
  const std::vector<std::size_t> chosen = allocate(offers(), bytes);
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const int bits = widths_[chosen[i]];
    for (const qdq::Layer& layer : weights_[i].layers) {
      qdq::NodeChoice& choice = choices[layer.name()];
      if (bits < 8 && settings_.stores_odd_bits()) choice.used_bits = bits;
      if (bits < 8 && !settings_.stores_odd_bits()) choice.weights = ElementType::int4;
    }
  }
}

}  // namespace qfuse::pipeline
