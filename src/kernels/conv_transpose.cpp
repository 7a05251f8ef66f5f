#include "kernels/conv_transpose.h"

#include <algorithm>
#include <numeric>

#include "core/shape.h"
#include "core/strided.h"

namespace qfuse::kernels {
namespace {

/// One phase of one axis.
struct PhaseAxis {
  Shape taps;  // from last to first
  WindowAxis convolution;
  std::int64_t skipped;       // the convolution's first outputs, which the padding cuts off
  std::int64_t first_output;  // where the next one goes
  std::int64_t count;         // of the outputs that are kept
};

/// Before the padding is cut off, the phase has the positions `q * stride + phase`.
PhaseAxis phase_of(const WindowAxis& axis, std::int64_t phase) {
  PhaseAxis result{};
  for (std::int64_t tap = axis.kernel; tap-- > 0;) {
    if (tap * axis.dilation % axis.stride == phase) result.taps.push_back(tap);
  }
  const std::int64_t first = divide_up(axis.pad_begin - phase, axis.stride);
  const std::int64_t reach = result.taps.empty() ? 0 : result.taps[0] * axis.dilation / axis.stride;
  result.first_output = first * axis.stride + phase - axis.pad_begin;
  result.count = divide_up(axis.output - result.first_output, axis.stride);
  result.skipped = std::max<std::int64_t>(first - reach, 0);
  result.convolution = {.input = axis.input,
                        .output = result.skipped + result.count,
                        .kernel = std::ssize(result.taps),
                        .dilation = axis.dilation / std::gcd(axis.dilation, axis.stride),
                        .pad_begin = std::max<std::int64_t>(reach - first, 0)};
  return result;
}

using Phase = std::vector<PhaseAxis>;

Phase phase_at(const Window& window, std::int64_t index) {
  Phase phase(window.axes.size());
  for (std::size_t axis = phase.size(); axis-- > 0; index /= window.axes[axis].stride)
    phase[axis] = phase_of(window.axes[axis], index % window.axes[axis].stride);
  return phase;
}

Window convolution_of(const Window& window, const Phase& phase) {
  Window result{.batch = window.batch};
  for (const PhaseAxis& axis : phase) result.axes.push_back(axis.convolution);
  return result;
}

/// The phase's taps, as positions in the whole kernel.
Shape taps_of(const Window& window, const Phase& phase) {
  Shape taps{0};
  for (std::size_t axis = 0; axis < phase.size(); ++axis) {
    for (const std::int64_t outer : std::exchange(taps, {})) {
      for (const std::int64_t tap : phase[axis].taps) taps.push_back(outer * window.axes[axis].kernel + tap);
    }
  }
  return taps;
}

/// Copies a phase's pixels to their places. Without `pixels`, each of them is `fill`.
void interleave(const Window& window, const Phase& phase, const float* pixels, std::span<const float> fill,
                float* output) {
  const std::int64_t channels = std::ssize(fill);
  Shape kept{window.batch}, computed{window.batch}, whole{window.batch};
  for (std::size_t axis = 0; axis < phase.size(); ++axis) {
    kept.push_back(phase[axis].count);
    computed.push_back(phase[axis].convolution.output);
    whole.push_back(window.axes[axis].output);
  }
  Shape strides[] = {strides_of(computed), strides_of(whole)};
  std::int64_t from = 0, to = 0;
  for (std::size_t axis = 0; axis < phase.size(); ++axis) {
    from += phase[axis].skipped * strides[0][axis + 1];
    to += phase[axis].first_output * strides[1][axis + 1];
    strides[1][axis + 1] *= window.axes[axis].stride;
  }
  for_each_run(kept, strides, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.length; ++i) {
      std::copy_n(pixels ? pixels + (from + run.offset[0] + i * run.step[0]) * channels : fill.data(), channels,
                  output + (to + run.offset[1] + i * run.step[1]) * channels);
    }
  });
}

bool is_whole_output(const Window& window, const Phase& phase) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) { return axis.stride == 1; }) &&
         std::ranges::all_of(phase, [](const PhaseAxis& axis) { return axis.skipped == 0; });
}

}  // namespace

TransposedFilter pack_transposed(const Isa& isa, const Window& window, const FilterShape& shape, const float* weights) {
  std::int64_t count = 1;
  for (const WindowAxis& axis : window.axes) count *= axis.stride;
  TransposedFilter filter{shape, std::vector<std::optional<FloatFilter>>(count)};
  const std::int64_t channels = shape.output_channels();
  std::vector<float> part;  // [tap][input of a group][output channel]
  for (std::int64_t index = 0; index < count; ++index) {
    const Phase phase = phase_at(window, index);
    const Shape taps = taps_of(window, phase);
    if (taps.empty()) continue;
    part.resize(taps.size() * shape.inputs * channels);
    for (std::int64_t input = 0; input < shape.groups * shape.inputs; ++input) {
      const float* from = weights + input * shape.outputs * shape.taps;
      float* to = &part[input % shape.inputs * channels + input / shape.inputs * shape.outputs];
      for (std::int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        for (std::int64_t output = 0; output < shape.outputs; ++output)
          to[tap * shape.inputs * channels + output] = from[output * shape.taps + taps[tap]];
      }
    }
    const WindowAxis& last = phase.back().convolution;
    filter.phases[index] = pack_filter(
        isa, {shape.groups, shape.outputs, shape.inputs, std::ssize(taps), last.dilation == 1 ? last.kernel : 1},
        part.data(), {.output = 1, .input = channels, .tap = shape.inputs * channels});
  }
  return filter;
}

std::int64_t transposed_workspace(const Window& window, const TransposedFilter& filter) {
  std::int64_t pixels = 0;
  for (std::int64_t index = 0; index < std::ssize(filter.phases); ++index) {
    const Phase phase = phase_at(window, index);
    if (!is_whole_output(window, phase)) pixels = std::max(pixels, convolution_of(window, phase).output_pixels());
  }
  return pixels * filter.shape.output_channels();
}

void convolve_transposed(Context& context, const Window& window, const float* input, const TransposedFilter& filter,
                         std::span<const float> bias, float* workspace, float* output) {
  std::vector<float> fill(filter.shape.output_channels());
  std::ranges::copy(bias, fill.begin());
  for (std::int64_t index = 0; index < std::ssize(filter.phases); ++index) {
    const Phase phase = phase_at(window, index);
    if (std::ranges::any_of(phase, [](const PhaseAxis& axis) { return axis.count == 0; })) continue;
    const std::optional<FloatFilter>& part = filter.phases[index];
    const bool in_place = is_whole_output(window, phase);
    if (part) convolve(context, convolution_of(window, phase), input, *part, {bias}, in_place ? output : workspace);
    if (!in_place) interleave(window, phase, part ? workspace : nullptr, fill, output);
  }
}

}  // namespace qfuse::kernels
