#include "calibrate/fit/patches.h"

#include <numeric>

#include "core/element_type.h"
#include "core/noise.h"
#include "core/shape.h"
#include "runtime/ops/plane_windows.h"

namespace qfuse::calibrate {
namespace {

std::int64_t place_of(std::size_t sample, std::int64_t index, std::int64_t count, std::int64_t pixels) {
  return static_cast<std::int64_t>(spread_place(sample, index, count, pixels));
}

std::int64_t taps_of(const qdq::Layer& conv) { return element_count(conv.weight().shape(), 2, conv.weight().rank()); }

constexpr std::int64_t kInPadding = -1;

/// Where the patches lie in the input: channel c of a tap is at its offset plus c times the stride.
struct Offsets {
  std::vector<std::int64_t> by_tap;  // for each tap, one per place
  std::int64_t channel_stride = 1;
};

std::optional<Offsets> find_offsets(const qdq::Layer& layer, const Shape& input, std::size_t sample, std::int64_t count,
                                    std::int64_t pixels) {
  Offsets offsets;
  if (layer.is_matrix()) {
    if (element_count(input) != pixels * layer.input_channels()) return std::nullopt;
    for (std::int64_t i = 0; i < count; ++i)
      offsets.by_tap.push_back(place_of(sample, i, count, pixels) * input.back());
    return offsets;
  }
  const runtime::PlaneWindows windows = runtime::windows_of(*layer.node, input);
  if (input[0] * windows.count() != pixels) return std::nullopt;
  offsets.channel_stride = windows.plane_size();
  offsets.by_tap.resize(taps_of(layer) * count, kInPadding);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t place = place_of(sample, i, count, pixels);
    const std::int64_t image = place / windows.count() * input[1] * windows.plane_size();
    for (const auto [tap, offset] : windows.taps_of(place % windows.count()))
      offsets.by_tap[tap * count + i] = image + offset;
  }
  return offsets;
}

/// Calls `visit(elements, read)`, where `read` makes a real number of an element.
template <class Visit>
void with_elements(const Activation& activation, Visit visit) {
  const float scale = activation.params ? activation.params->scale() : 1;
  const float zero = activation.params ? static_cast<float>(activation.params->zero_point()) : 0;
  visit_among<float, std::uint8_t, std::int8_t>(activation.values.type(), [&]<class T>() {
    visit(activation.values.values<T>().data(),
          [=](T element) { return (static_cast<float>(element) - zero) * scale; });
  });
}

}  // namespace

bool can_be_fitted(const qdq::Layer& layer) {
  return !layer.node->is("ConvTranspose") && layer.has_plain_channels() && !layer.shares_weight() &&
         !layer.input().constant();
}

bool has_several_taps(const qdq::Layer& layer) { return !layer.is_matrix() && taps_of(layer) > 1; }

void Targets::add(const Tensor& output) {
  const std::int64_t channels = output.shape().back(), pixels = element_count(output.shape(), 0, output.rank() - 1);
  const std::int64_t count = std::min(places_, pixels);
  Tensor chosen(ElementType::float32, {count + 1, channels});
  float* const sums = chosen.values<float>().data() + count * channels;
  const std::span<const float> values = output.values<float>();
  for (auto pixel = values.begin(); pixel != values.end(); pixel += channels)
    std::transform(sums, sums + channels, pixel, sums, std::plus());
  for (std::int64_t i = 0; i < count; ++i) {
    std::copy_n(&output.values<float>()[place_of(records_.size(), i, count, pixels) * channels], channels,
                &chosen.values<float>()[i * channels]);
  }
  records_.push_back({pixels, count, spool_->put(std::move(chosen))});
}

Patches::Patches(const kernels::Context& context, const qdq::Layer& layer, const Targets& targets, std::size_t begin,
                 std::size_t end)
    : context_(context), layer_(layer), targets_(targets) {
  std::int64_t places = 0;
  for (std::size_t sample = begin; sample < end; ++sample) places += targets.records_.at(sample).count;
  const std::int64_t channels = layer.layout.channels;
  inputs = Matrix(static_cast<std::int64_t>(layer.weight().size()) / channels * layer.groups(), places);
  outputs = Matrix(channels, places);
  input_means.resize(inputs.rows());
  output_means.resize(channels);
}

std::int64_t Patches::row_of(std::int64_t channel, std::int64_t tap) const {
  const std::int64_t channels = layer_.input_channels(), per_group = channels / layer_.groups();
  return (channel / per_group * (inputs.rows() / channels) + tap) * per_group + channel % per_group;
}

void Patches::add_input(std::size_t sample, const Activation& input) {
  const Targets::Record& record = targets_.records_.at(sample);
  const std::int64_t count = record.count, channels = layer_.input_channels(), taps = inputs.rows() / channels;
  const auto offsets =
      count > 0 ? find_offsets(layer_, input.values.shape(), sample, count, record.pixels) : std::nullopt;
  if (!offsets) return;
  const std::int64_t per_group = channels / layer_.groups();
  with_elements(input, [&](const auto* elements, auto read) {
    context_.parallel_for(channels, 2 * taps * count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t channel = begin; channel < end; ++channel) {
        const auto* plane = elements + channel * offsets->channel_stride;
        const std::int64_t first_row = taps == 1 ? channel : row_of(channel, 0);
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          float* row = inputs[first_row + tap * per_group] + filled_;
          const std::int64_t* places = &offsets->by_tap[tap * count];
          for (std::int64_t i = 0; i < count; ++i) row[i] = places[i] == kInPadding ? 0 : read(plane[places[i]]);
        }
      }
    });
  });
  add_to_total(input);
  const Tensor chosen = record.outputs.get();
  const MatrixView by_place{chosen.values<float>().data(), count + 1, outputs.rows()};
  for (std::int64_t channel = 0; channel < outputs.rows(); ++channel) {
    for (std::int64_t i = 0; i < count; ++i) outputs[channel][filled_ + i] = by_place(i, channel);
    output_means[channel] += by_place(count, channel);
  }
  first_columns_[sample] = std::exchange(filled_, filled_ + count);
  pixels += static_cast<double>(record.pixels);
}

bool Patches::subtract(std::size_t sample, const Activation& addend) {
  const auto first = first_columns_.find(sample);
  if (first == first_columns_.end()) return true;
  const Targets::Record& record = targets_.records_[sample];
  const Shape& shape = addend.values.shape();
  const std::int64_t channels = outputs.rows();
  if (shape.size() <= layer_.trailing_axes() || element_count(shape) != record.pixels * channels) return false;
  const std::int64_t plane = element_count(shape, shape.size() - layer_.trailing_axes(), shape.size());
  with_elements(addend, [&](const auto* elements, auto read) {
    for (std::int64_t i = 0; i < record.count; ++i) {
      const std::int64_t place = place_of(sample, i, record.count, record.pixels);
      const auto* pixel = elements + place / plane * plane * channels + place % plane;
      for (std::int64_t channel = 0; channel < channels; ++channel)
        outputs[channel][first->second + i] -= read(pixel[channel * plane]);
    }
    for (std::int64_t outer = 0; outer < record.pixels / plane; ++outer) {
      for (std::int64_t channel = 0; channel < channels; ++channel, elements += plane)
        output_means[channel] -= std::transform_reduce(elements, elements + plane, 0.0, std::plus(), read);
    }
  });
  return true;
}

void Patches::add_to_total(const Activation& input) {
  const Shape shape = layer_.is_matrix() ? Shape{layer_.input_channels()} : input.values.shape();
  if (total_.shape() != shape) {
    flush_total();
    total_ = Tensor(ElementType::float32, shape);
  }
  const std::span<float> total = total_.values<float>();
  with_elements(input, [&](const auto* elements, auto read) {
    for (const auto* end = elements + input.values.size(); elements != end; elements += total.size()) {
      for (std::size_t i = 0; i < total.size(); ++i) total[i] += read(elements[i]);
    }
  });
}

void Patches::flush_total() {
  if (total_.size() == 0) return;
  const std::span<const float> total = total_.values<float>();
  if (layer_.is_matrix()) {
    std::ranges::transform(input_means, total, input_means.begin(), std::plus());
    return;
  }
  const runtime::PlaneWindows windows = runtime::windows_of(*layer_.node, total_.shape());
  std::vector<std::vector<std::int64_t>> read_by_tap(taps_of(layer_));
  for (std::int64_t window = 0; window < windows.count(); ++window) {
    for (const auto [tap, offset] : windows.taps_of(window)) read_by_tap[tap].push_back(offset);
  }
  for (std::int64_t plane = 0; plane < windows.planes(); ++plane) {
    const float* values = &total[plane * windows.plane_size()];
    const auto read = [values](std::int64_t offset) -> double { return values[offset]; };
    for (std::int64_t tap = 0; tap < std::ssize(read_by_tap); ++tap)
      input_means[row_of(plane % total_.shape()[1], tap)] +=
          std::transform_reduce(read_by_tap[tap].begin(), read_by_tap[tap].end(), 0.0, std::plus(), read);
  }
}

void Patches::finish() {
  flush_total();
  total_ = {};
  inputs.keep_columns(filled_);
  outputs.keep_columns(filled_);
  for (std::vector<double>* sums : {&input_means, &output_means}) {
    for (double& sum : *sums) sum /= std::max(pixels, 1.0);
  }
}

}  // namespace qfuse::calibrate
