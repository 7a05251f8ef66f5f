#include "calibrate/fit/patches.h"

#include "calibrate/shards.h"
#include "core/element_type.h"
#include "core/noise.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/ops/plane_windows.h"

namespace qfuse::calibrate {
namespace {

std::int64_t place_of(std::size_t sample, std::int64_t index, std::int64_t count, std::int64_t pixels) {
  return static_cast<std::int64_t>(spread_place(sample, index, count, pixels));
}

std::int64_t taps_of(const qdq::Layer& conv) { return element_count(conv.weight().shape(), 2, conv.weight().rank()); }

constexpr std::int64_t kInPadding = -1;

runtime::PlaneWindows windows_on(const qdq::Layer& conv, const Shape& channels_last) {
  return runtime::windows_of(*conv.node, permuted(channels_last, runtime::to_channels_first(channels_last.size())));
}

/// Where the patches begin in the input: for each tap, an offset per place.
std::optional<Shape> find_offsets(const qdq::Layer& layer, const Shape& input, std::size_t sample, std::int64_t count,
                                  std::int64_t pixels) {
  Shape offsets;
  if (layer.is_matrix()) {
    if (element_count(input) != pixels * layer.input_channels()) return std::nullopt;
    for (std::int64_t i = 0; i < count; ++i) offsets.push_back(place_of(sample, i, count, pixels) * input.back());
    return offsets;
  }
  const runtime::PlaneWindows windows = windows_on(layer, input);
  if (input[0] * windows.count() != pixels || input.back() != layer.input_channels()) return std::nullopt;
  offsets.resize(taps_of(layer) * count, kInPadding);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t place = place_of(sample, i, count, pixels),
                       image = place / windows.count() * windows.plane_size();
    for (const auto [tap, pixel] : windows.taps_of(place % windows.count()))
      offsets[tap * count + i] = (image + pixel) * input.back();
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

/// Adds the real numbers of `count` elements, from `first` on, to the sums.
void add_elements(const kernels::Context& context, const Activation& activation, std::int64_t first, std::int64_t count,
                  float* sums) {
  if (activation.values.type() == ElementType::float32)
    return add_multiple(&activation.values.values<float>()[first], 1, count, sums);
  constexpr std::int64_t kChunk = 1024;
  float reals[kChunk];
  const QuantParams params = activation.params.value_or(QuantParams{.scales = {1}, .zero_points = {0}});
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t size = std::min(kChunk, count - done);
    context.vectors().dequantize(activation.values.bytes() + first + done,
                                 activation.values.type() == ElementType::int8, size, params.scale(),
                                 params.zero_point(), reals);
    add_multiple(reals, 1, size, sums + done);
  }
}

/// Of each channel, over all pixels.
std::vector<double> channel_sums(const kernels::Context& context, const Activation& activation) {
  const std::int64_t channels = activation.values.shape().back();
  std::vector<double> totals(channels);
  if (activation.values.size() == 0) return totals;
  // Short rows go side by side, so that they fill the vectors.
  constexpr std::int64_t kLeastLength = 512;
  const std::int64_t size = static_cast<std::int64_t>(activation.values.size());
  const std::int64_t length = std::min(round_up(kLeastLength, channels), size);
  const auto sum = [&](std::int64_t begin, std::int64_t end) {
    std::vector<float> sums(length);
    for (std::int64_t first = begin * length; first < end * length; first += length)
      add_elements(context, activation, first, std::min(length, size - first), sums.data());
    return sums;
  };
  for (const std::vector<float>& sums : sum_in_shards(context, divide_up(size, length), length, sum)) {
    for (auto row = sums.begin(); row != sums.end(); row += channels)
      std::transform(totals.begin(), totals.end(), row, totals.begin(), std::plus());
  }
  return totals;
}

/// Calls `take(column, its values)`, from any thread. A band of columns at a time stays in the cache.
void for_each_column(const kernels::Context& context, const MatrixView& matrix,
                     FunctionRef<void(std::int64_t, const float*)> take) {
  constexpr std::int64_t kBand = 32;
  context.parallel_for(
      divide_up(matrix.columns, kBand), matrix.rows * kBand, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t first = begin * kBand; first < std::min(end * kBand, matrix.columns); first += kBand) {
          const Matrix band(matrix.block(0, first, matrix.rows, std::min(kBand, matrix.columns - first)).transposed());
          for (std::int64_t i = 0; i < band.rows(); ++i) take(first + i, band[i]);
        }
      });
}

/// Whether it reads each pixel once.
bool is_pointwise_layer(const qdq::Layer& layer) {
  const auto has_only = [&](const char* name, std::int64_t value) {
    return std::ranges::all_of(layer.node->attribute(name, Shape{}), [=](std::int64_t each) { return each == value; });
  };
  return layer.is_matrix() || (taps_of(layer) == 1 && has_only("strides", 1) && has_only("pads", 0));
}

}  // namespace

bool can_be_fitted(const qdq::Layer& layer) {
  return !layer.node->is("ConvTranspose") && layer.has_plain_channels() && !layer.shares_weight() &&
         !layer.input().constant();
}

bool has_several_taps(const qdq::Layer& layer) { return !layer.is_matrix() && taps_of(layer) > 1; }

void Targets::add(const kernels::Context& context, const Tensor& output) {
  const std::int64_t channels = output.shape().back(), pixels = element_count(output.shape(), 0, output.rank() - 1);
  const std::int64_t count = std::min(places_, pixels);
  Tensor chosen(ElementType::float32, {count + 1, channels});
  std::ranges::transform(channel_sums(context, {output, std::nullopt}),
                         chosen.values<float>().begin() + count * channels,
                         [](double sum) { return static_cast<float>(sum); });
  for (std::int64_t i = 0; i < count; ++i) {
    std::copy_n(&output.values<float>()[place_of(records_.size(), i, count, pixels) * channels], channels,
                &chosen.values<float>()[i * channels]);
  }
  records_.push_back({pixels, count, spool_->put(std::move(chosen))});
}

Patches::Patches(const kernels::Context& context, const qdq::Layer& layer, const Targets& targets, std::size_t begin,
                 std::size_t end)
    : context_(context),
      layer_(layer),
      targets_(targets),
      channels_(layer.input_channels()),
      per_group_(channels_ / layer.groups()),
      is_pointwise_(is_pointwise_layer(layer)) {
  std::int64_t places = 0;
  for (std::size_t sample = begin; sample < end; ++sample) places += targets.records_.at(sample).count;
  const std::int64_t channels = layer.layout.channels;
  inputs = Matrix(static_cast<std::int64_t>(layer.weight().size()) / channels * layer.groups(), places);
  outputs = Matrix(channels, places);
  input_means.resize(inputs.rows());
  output_means.resize(channels);
}

std::int64_t Patches::row_of(std::int64_t channel, std::int64_t tap) const {
  return (channel / per_group_ * (inputs.rows() / channels_) + tap) * per_group_ + channel % per_group_;
}

void Patches::add_input(std::size_t sample, const Activation& input) {
  const Targets::Record& record = targets_.records_.at(sample);
  const std::int64_t count = record.count, channels = layer_.input_channels(), taps = inputs.rows() / channels;
  const auto offsets =
      count > 0 ? find_offsets(layer_, input.values.shape(), sample, count, record.pixels) : std::nullopt;
  if (!offsets) return;
  with_elements(input, [&](const auto* elements, auto read) {
    const auto gather = [&](std::int64_t tap) {
      Matrix by_place(count, channels);
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t offset = (*offsets)[tap * count + i];
        if (offset != kInPadding) std::transform(elements + offset, elements + offset + channels, by_place[i], read);
      }
      for_each_column(context_, by_place.view(), [&](std::int64_t channel, const float* values) {
        std::copy_n(values, count, inputs[row_of(channel, tap)] + filled_);
      });
    };
    // Within a shared job, the inner one stays on its thread.
    context_.parallel_for(taps, count * channels, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t tap = begin; tap < end; ++tap) gather(tap);
    });
  });
  add_to_total(input);
  const Tensor chosen = record.outputs.get();
  const MatrixView by_place{chosen.values<float>().data(), count + 1, outputs.rows()};
  for (std::int64_t channel = 0; channel < outputs.rows(); ++channel) output_means[channel] += by_place(count, channel);
  for_each_column(context_, by_place.row_block(0, count), [&](std::int64_t channel, const float* values) {
    std::copy_n(values, count, outputs[channel] + filled_);
  });
  first_columns_[sample] = std::exchange(filled_, filled_ + count);
  pixels += static_cast<double>(record.pixels);
}

bool Patches::subtract(std::size_t sample, const Activation& addend) {
  const auto first = first_columns_.find(sample);
  if (first == first_columns_.end()) return true;
  const Targets::Record& record = targets_.records_[sample];
  const Shape& shape = addend.values.shape();
  const std::int64_t channels = outputs.rows();
  if (shape.size() <= layer_.trailing_axes() || shape.back() != channels ||
      element_count(shape) != record.pixels * channels)
    return false;
  with_elements(addend, [&](const auto* elements, auto read) {
    Matrix by_place(record.count, channels);
    for (std::int64_t i = 0; i < record.count; ++i) {
      const auto* pixel = elements + place_of(sample, i, record.count, record.pixels) * channels;
      std::transform(pixel, pixel + channels, by_place[i], read);
    }
    for_each_column(context_, by_place.view(), [&](std::int64_t channel, const float* values) {
      add_multiple(values, -1, record.count, outputs[channel] + first->second);
    });
  });
  std::ranges::transform(output_means, channel_sums(context_, addend), output_means.begin(), std::minus());
  return true;
}

void Patches::add_to_total(const Activation& input) {
  if (is_pointwise_) {
    std::ranges::transform(input_means, channel_sums(context_, input), input_means.begin(), std::plus());
    return;
  }
  if (total_.shape() != input.values.shape()) {
    flush_total();
    total_ = Tensor(ElementType::float32, input.values.shape());
  }
  context_.parallel_for(static_cast<std::int64_t>(total_.size()), 1, [&](std::int64_t begin, std::int64_t end) {
    add_elements(context_, input, begin, end - begin, &total_.values<float>()[begin]);
  });
}

void Patches::flush_total() {
  if (total_.size() == 0) return;
  const runtime::PlaneWindows windows = windows_on(layer_, total_.shape());
  const std::int64_t channels = layer_.input_channels(), taps = taps_of(layer_);
  const auto sum = [&](std::int64_t begin, std::int64_t end) {
    const runtime::PlaneWindows own = windows;  // NOLINT(performance-unnecessary-copy-initialization): it has state
    Matrix sums(taps, channels);
    for (std::int64_t place = begin; place < end; ++place) {
      const float* image = &total_.values<float>()[place / own.count() * own.plane_size() * channels];
      for (const auto [tap, pixel] : own.taps_of(place % own.count()))
        add_multiple(image + pixel * channels, 1, channels, sums[tap]);
    }
    return sums;
  };
  for (const Matrix& sums : sum_in_shards(context_, total_.shape()[0] * windows.count(), taps * channels, sum)) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      for (std::int64_t channel = 0; channel < channels; ++channel)
        input_means[row_of(channel, tap)] += sums[tap][channel];
    }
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
