#include "kernels/interpolation.h"

#include "kernels/rounding.h"

namespace qfuse::kernels {
namespace {

/// The two input indices around an output index, and the share of the second.
struct Neighbours {
  std::int64_t low;
  std::int64_t high;
  float weight;
};

Neighbours neighbours_of(const InterpolatedAxis& axis, std::int64_t index) {
  if (axis.positions.empty()) return {index, index, 0};
  const std::int64_t last = axis.input - 1;
  const float position = axis.positions[index] > 0 ? std::min(axis.positions[index], static_cast<float>(last)) : 0;
  const std::int64_t low = std::min(static_cast<std::int64_t>(position), last);
  return {low, std::min(low + 1, last), position - static_cast<float>(low)};
}

/// A line is the last axis that changes, with all that follow it. An output line is made by blending the input
/// lines around it, and then stretching the blend.
class Interpolation {
 public:
  Interpolation(std::span<const InterpolatedAxis> axes, const ByteInput& input) : input_(input) {
    for (; axes.size() > 1 && axes.back().positions.empty(); axes = axes.first(axes.size() - 1))
      inner_ *= axes.back().input;
    outer_ = axes.first(axes.size() - 1);
    input_length_ = axes.back().input * inner_;
    for (std::int64_t i = 0; i < axes.back().output(); ++i) along_line_.push_back(neighbours_of(axes.back(), i));
    for (const InterpolatedAxis& axis : outer_) lines_ *= axis.output();
  }

  std::int64_t lines() const { return lines_; }
  std::int64_t input_length() const { return input_length_; }
  std::int64_t output_length() const { return std::ssize(along_line_) * inner_; }

  void blend(std::int64_t line, float weight, float* blended) const {
    std::fill_n(blended, input_length_, 0.0F);
    add_lines(outer_, line, 0, input_length_, weight, blended);
  }

  void stretch(const float* blended, float* values) const {
    if (inner_ == 1) {
      for (const auto [low, high, weight] : along_line_) *values++ = mix(blended[low], blended[high], weight);
      return;
    }
    for (const auto [low, high, weight] : along_line_) {
      const float *first = blended + low * inner_, *second = blended + high * inner_;
      for (std::int64_t i = 0; i < inner_; ++i) *values++ = mix(first[i], second[i], weight);
    }
  }

 private:
  static float mix(float first, float second, float weight) { return first + (second - first) * weight; }

  /// `line` indexes the output over `axes`, the last of which has `stride` in the input.
  void add_lines(std::span<const InterpolatedAxis> axes, std::int64_t line, std::int64_t offset, std::int64_t stride,
                 float weight, float* blended) const {
    if (axes.empty()) {
      const UnsignedBytes bytes(input_, offset);
      const std::int32_t zero_point = input_.params.zero_point + (input_.params.is_signed ? 128 : 0);
      for (std::int64_t i = 0; i < input_length_; ++i) blended[i] += static_cast<float>(bytes[i] - zero_point) * weight;
      return;
    }
    const InterpolatedAxis& axis = axes.back();
    const Neighbours around = neighbours_of(axis, line % axis.output());
    const auto add = [&](std::int64_t index, float share) {
      add_lines(axes.first(axes.size() - 1), line / axis.output(), offset + index * stride, stride * axis.input,
                weight * share, blended);
    };
    add(around.low, 1 - around.weight);
    if (around.weight != 0) add(around.high, around.weight);
  }

  ByteInput input_;
  std::span<const InterpolatedAxis> outer_;
  std::vector<Neighbours> along_line_;
  std::int64_t inner_ = 1, lines_ = 1, input_length_;
};

}  // namespace

void interpolate(Context& context, std::span<const InterpolatedAxis> axes, const ByteInput& input,
                 const ByteOutput& output) {
  const Interpolation plan(axes, input);
  const std::int64_t lines = plan.lines(), shares = std::min<std::int64_t>(context.threads(), lines);
  const std::int64_t length = plan.output_length(), room = plan.input_length() + length;
  auto* const scratch = reinterpret_cast<float*>(context.scratch(shares * room * sizeof(float)));
  context.parallel_for(shares, lines / shares * room / 2, [&](std::int64_t begin, std::int64_t end) {
    float *const blended = scratch + begin * room, *const values = blended + plan.input_length();
    for (std::int64_t line = lines * begin / shares; line < lines * end / shares; ++line) {
      plan.blend(line, input.params.scale, blended);
      plan.stretch(blended, values);
      context.vectors().quantize(values, length, output.params.scale, output.params.rounding(),
                                 output.values + line * length);
    }
  });
}

}  // namespace qfuse::kernels
