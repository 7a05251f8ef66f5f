#include "kernels/results.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

using Kind = TileOutput::Kind;

/// Of an array with a value per output channel, and room for the micro-kernels to read whole vectors.
std::int64_t padded_length(std::int64_t channels) { return round_up(channels, 16) + kSumsStride; }

/// Fills the context's array number `index` of three.
template <class T>
T* per_channel(Context& context, int index, std::span<const T> values, std::int64_t channels) {
  ensure(values.size() <= 1 || std::ssize(values) == channels, "there is a value per channel");
  const std::int64_t length = padded_length(channels);
  T* const array = reinterpret_cast<T*>(context.scratch(3 * length * sizeof(T), Context::Use::terms)) + index * length;
  std::fill(std::ranges::copy(values, array).out, array + length, values.size() == 1 ? values[0] : T{});
  return array;
}

bool are_fractions(std::span<const float> values) {
  int others = 0;
  for (const float value : values) others |= std::abs(value) < 1 ? 0 : 1;
  return others == 0;
}

}  // namespace

Results::Results(Context& context, std::int64_t channels, const FloatEpilogue& epilogue, float* output)
    : microkernels_(context.vectors()),
      initial_(reinterpret_cast<std::int32_t*>(per_channel(context, 0, epilogue.bias, channels))),
      chain_(epilogue.chain),
      output_{.kind = Kind::clamped,
              .values = reinterpret_cast<std::byte*>(output),
              .stride = channels * 4,
              .min = epilogue.min,
              .max = epilogue.max} {
  ensure(epilogue.bias.empty() || std::ssize(epilogue.bias) == channels, "there is a bias for each channel");
}

Results::Results(Context& context, const IntegerFilter& filter, std::uint32_t zero_point,
                 const IntegerEpilogue& epilogue, std::byte* output)
    : microkernels_(context.vectors()),
      initial_(per_channel(context, 0, epilogue.bias, std::ssize(filter.sums))),
      multipliers_(per_channel(context, 1, epilogue.multipliers, std::ssize(filter.sums))),
      chain_(epilogue.chain),
      output_{.kind = epilogue.output == IntegerEpilogue::Output::bytes ? Kind::bytes : Kind::scaled,
              .values = output,
              .rounding = epilogue.rounding,
              .row_factors = epilogue.row_factors.empty() ? nullptr : epilogue.row_factors.data()},
      element_size_(output_.kind == Kind::bytes ? 1 : 4),
      keeps_sums_(epilogue.output == IntegerEpilogue::Output::sums),
      suits_tiles_(output_.kind == Kind::bytes ? are_fractions(epilogue.multipliers) : !keeps_sums_) {
  const std::int64_t channels = std::ssize(filter.sums);
  output_.stride = channels * element_size_;
  if (output_.kind == Kind::scaled) bias_ = per_channel(context, 2, epilogue.float_bias, channels);
  for (std::int64_t channel = 0; channel < channels && zero_point != 0; ++channel)
    initial_[channel] = static_cast<std::int32_t>(initial_[channel] - zero_point * filter.sums[channel]);
}

void Results::multiply_and_write(const TileKernel& kernel, TileBlock& block, const Region& region) const {
  const bool fits = output_.kind != Kind::scaled || region.columns == block.vectors * kernel.lanes;
  if (!kernel.finishes || !suits_tiles_ || !fits || !chain_.empty()) {
    kernel.multiply(block);
    return write(block.sums, region);
  }
  TileOutput output = output_;
  output.values = address_of(region);
  output.columns = region.columns;
  if (output.kind != Kind::clamped) output.multipliers = &multipliers_[region.first_channel];
  if (output.kind == Kind::scaled) output.bias = &bias_[region.first_channel];
  if (output.row_factors) output.row_factors += region.first_window;
  block.output = &output;
  kernel.multiply(block);
  block.output = nullptr;
}

void Results::convolve_and_write(DepthwiseBlock& block, std::byte* sums, const Region& region) const {
  block.bias = reinterpret_cast<const float*>(initial(region.first_channel));
  block.min = output_.min;
  block.max = output_.max;
  block.output = reinterpret_cast<float*>(chain_.empty() ? address_of(region) : sums);
  block.output_stride = chain_.empty() ? output_.stride / 4 : kSumsStride;
  microkernels_.images.depthwise(block);
  if (!chain_.empty()) write(sums, region);
}

void Results::write(const std::byte* sums, const Region& region) const {
  if (!chain_.empty()) {
    const bool scales = output_.kind == Kind::scaled;
    return microkernels_.run_chain({chain_.data(), static_cast<int>(chain_.size()), region.first_window,
                                    region.first_channel, region.rows, region.columns, output_.values,
                                    output_.stride / 4, sums, scales ? multipliers_ : nullptr, bias_,
                                    output_.row_factors});
  }
  const SumsBlock block{sums, region.rows, region.columns, address_of(region), output_.stride};
  if (keeps_sums_) {
    for (std::ptrdiff_t row = 0; row < block.rows; ++row)
      std::memcpy(block.output + row * block.output_stride, sums + row * kSumsRowBytes, std::size_t{4} * block.columns);
    return;
  }
  switch (output_.kind) {
    case Kind::clamped: return microkernels_.clamp_sums(block, output_.min, output_.max);
    case Kind::bytes:
      return microkernels_.requantize_sums(block, &multipliers_[region.first_channel], output_.rounding);
    case Kind::scaled:
      return microkernels_.scale_sums(block, output_.row_factors ? output_.row_factors + region.first_window : nullptr,
                                      &multipliers_[region.first_channel], &bias_[region.first_channel]);
  }
}

}  // namespace qfuse::kernels
