// Pad and Resize. Both work one axis at a time, by mapping each output index to input indices.
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

enum class PadMode { constant, reflect, edge, wrap };

/// Where the element at `index` comes from, on an axis of `length`; -1 for the fill value.
std::int64_t pad_source(PadMode mode, std::int64_t index, std::int64_t length) {
  if (index >= 0 && index < length) return index;
  if (mode == PadMode::constant) return -1;
  if (length == 0) fail_input("an empty axis can only be padded with a constant");
  if (mode == PadMode::edge || length == 1) return index < 0 ? 0 : length - 1;
  const std::int64_t period = mode == PadMode::wrap ? length : 2 * (length - 1);
  const std::int64_t phase = (index % period + period) % period;
  return phase < length ? phase : period - phase;
}

Operator pad(Setup& setup) {
  return [mode = setup.choice<PadMode>("mode", {"constant", "reflect", "edge", "wrap"})](Call& call) {
    Tensor result = call.input(0);
    const Shape pads = to_vector<std::int64_t>(call.input(1)), axes = axes_or_leading(call, 3, result.rank());
    if (pads.size() != 2 * axes.size()) fail_input("expected {} pads, found {}", 2 * axes.size(), pads.size());
    const bool has_fill = call.optional_input(2) && call.input(2).size() > 0;
    const Tensor fill = has_fill ? converted(call.input(2), result.type()) : Tensor(result.type(), {});
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const std::size_t axis = resolve_axis(axes[i], result.rank());
      const std::int64_t before = pads[i], after = pads[axes.size() + i];
      if (before == 0 && after == 0) continue;
      // Negative pads crop first.
      const std::int64_t first = std::max<std::int64_t>(-before, 0);
      const std::int64_t kept = result.shape()[axis] - first + std::min<std::int64_t>(after, 0);
      Shape indices(element_count(Shape{result.shape()[axis] + before + after}));
      for (std::int64_t out = 0; out < std::ssize(indices); ++out) {
        const std::int64_t source = pad_source(mode, out - before - first, std::max<std::int64_t>(kept, 0));
        indices[out] = source < 0 ? source : first + source;
      }
      result = take_along(call, result, axis, indices, &fill);
    }
    call.set_output(result);
  };
}

class Resize {
 public:
  explicit Resize(Setup& setup)
      : linear_(setup.choice<bool>("mode", {"nearest", "linear"})),
        mapping_(setup.choice<Mapping>(
            "coordinate_transformation_mode",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"})),
        rounding_(setup.choice<Rounding>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        axes_(setup.optional<Shape>("axes")) {
    if (setup.flag("antialias")) fail_unsupported("antialias is not supported");
    setup.choice<bool>("keep_aspect_ratio_policy", {"stretch"});
    // These concern only the cubic mode, antialiasing and cropping.
    for (const char* name : {"cubic_coeff_a", "exclude_outside", "extrapolation_value"}) setup.ignore(name);
  }

  void operator()(Call& call) const {
    Tensor result = call.input(0);
    const Shape axes = axes_.value_or(all_axes(result.rank()));
    const bool by_sizes = call.optional_input(3) && call.input(3).size() > 0;
    const std::vector<double> given = to_vector<double>(call.input(by_sizes ? 3 : 2));
    if (given.size() != axes.size()) fail_input("expected {} scales or sizes, found {}", axes.size(), given.size());
    // The last axis goes first, while the tensor is small: it is the one that moves single elements.
    for (std::size_t i = axes.size(); i-- > 0;) {
      const std::size_t axis = resolve_axis(axes[i], result.rank());
      const auto input = static_cast<float>(result.shape()[axis]);
      const auto wanted = static_cast<float>(by_sizes ? given[i] : std::floor(input * static_cast<float>(given[i])));
      if (!(wanted >= 0 && wanted < 1e9F) || (input == 0 && wanted > 0))
        fail_input("an axis of {} cannot become {}", input, wanted);
      const Axis lengths{input, wanted, by_sizes ? wanted / input : static_cast<float>(given[i])};
      if (lengths.scale != 1)
        result = linear_ ? interpolate(call, result, axis, lengths) : pick(call, result, axis, lengths);
    }
    call.set_output(result);
  }

 private:
  enum class Mapping { half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric };
  enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };

  struct Axis {
    float input;
    float output;
    float scale;
  };

  float source_of(float index, Axis axis) const {
    const float centred = (index + 0.5F) / axis.scale - 0.5F;
    switch (mapping_) {
      case Mapping::half_pixel_symmetric:
        return centred + axis.input / 2 * (1 - axis.output / (axis.scale * axis.input));
      case Mapping::pytorch_half_pixel: return axis.output > 1 ? centred : 0;
      case Mapping::align_corners:
        return axis.output > 1 ? index * (axis.input - 1) / (axis.scale * axis.input - 1) : 0;
      case Mapping::asymmetric: return index / axis.scale;
      case Mapping::half_pixel: break;
    }
    return centred;
  }

  std::vector<float> sources(Axis axis) const {
    std::vector<float> result(static_cast<std::size_t>(axis.output));
    for (std::size_t i = 0; i < result.size(); ++i)
      result[i] = std::clamp(source_of(static_cast<float>(i), axis), 0.0F, axis.input - 1);
    return result;
  }

  Tensor pick(Call& call, const Tensor& input, std::size_t axis, Axis lengths) const {
    Shape indices;
    for (const float source : sources(lengths)) {
      const float fraction = source - std::floor(source);
      const bool up = (rounding_ == Rounding::prefer_floor && fraction > 0.5F) ||
                      (rounding_ == Rounding::prefer_ceil && fraction >= 0.5F) ||
                      (rounding_ == Rounding::ceil && fraction > 0);
      indices.push_back(std::min(static_cast<std::int64_t>(source) + (up ? 1 : 0), input.shape()[axis] - 1));
    }
    return take_along(call, input, axis, indices);
  }

  Tensor interpolate(Call& call, const Tensor& input, std::size_t axis, Axis lengths) const {
    if (input.type() != ElementType::float32) fail_element_type(input.type());
    const std::vector<float> positions = sources(lengths);
    Shape shape = input.shape();
    const std::int64_t length = std::exchange(shape[axis], std::ssize(positions));
    const std::int64_t outer = element_count(shape, 0, axis), inner = element_count(shape, axis + 1, shape.size());
    Tensor result = call.temporary(input.type(), shape);
    const float* in = input.values<float>().data();
    float* out = result.values<float>().data();
    for (std::int64_t row = 0; row < outer; ++row, in += length * inner) {
      for (const float position : positions) {
        const std::int64_t low = std::min(static_cast<std::int64_t>(position), length - 1),
                           high = std::min(low + 1, length - 1);
        const float weight = position - static_cast<float>(low);
        for (std::int64_t i = 0; i < inner; ++i)
          *out++ = in[low * inner + i] * (1 - weight) + in[high * inner + i] * weight;
      }
    }
    return result;
  }

  bool linear_;
  Mapping mapping_;
  Rounding rounding_;
  std::optional<Shape> axes_;
};

constexpr OpEntry kOps[] = {{"Pad", pad}, {"Resize", create<Resize>}};

}  // namespace

std::span<const OpEntry> resampling_ops() { return kOps; }

}  // namespace qfuse::runtime
