// Resize, one axis at a time. Positions are float32, so that ties fall as they do in ONNX Runtime.

#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/interpolation.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

enum class Mode { nearest, linear, cubic };
enum class Mapping {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};
enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };
enum class AspectPolicy { stretch, not_larger, not_smaller };

struct Axis {
  std::size_t index;
  std::int64_t input;
  std::int64_t output = 0;
  float scale = 1;
  float extent = 0;  // the output's length before it is rounded
  float crop_start = 0;
  float crop_end = 1;

  void set_output(double length) {
    if (!(length >= 0 && length < 1e9) || (input == 0 && length > 0))
      fail_input("an axis of {} cannot become {}", input, length);
    output = static_cast<std::int64_t>(length);
  }

  bool is_unchanged() const { return scale == 1 && output == input && crop_start == 0 && crop_end == 1; }
};

float cropped_position(float index, const Axis& axis) {
  const auto last = static_cast<float>(axis.input - 1);
  if (axis.output == 1) return (axis.crop_start + axis.crop_end) * last / 2;
  return axis.crop_start * last +
         index * (axis.crop_end - axis.crop_start) * last / static_cast<float>(axis.output - 1);
}

/// Where output element `at` lies in the input.
float position_of(Mapping mapping, std::int64_t at, const Axis& axis) {
  const auto index = static_cast<float>(at), input = static_cast<float>(axis.input);
  const float centred = (index + 0.5F) / axis.scale - 0.5F;
  switch (mapping) {
    case Mapping::half_pixel_symmetric:
      return centred + input / 2 * (1 - static_cast<float>(axis.output) / axis.extent);
    case Mapping::pytorch_half_pixel: return axis.output > 1 ? centred : 0;
    case Mapping::align_corners: return axis.output > 1 ? index * (input - 1) / static_cast<float>(axis.output - 1) : 0;
    case Mapping::asymmetric: return index / axis.scale;
    case Mapping::tf_half_pixel_for_nn: return (index + 0.5F) / axis.scale;
    case Mapping::tf_crop_and_resize: return cropped_position(index, axis);
    case Mapping::half_pixel: break;
  }
  return centred;
}

/// The taps of every output element along an axis. Those of element i are from starts[i] up to starts[i + 1].
struct TapTable {
  std::vector<Tap> taps;
  std::vector<std::size_t> starts{0};
};

/// Blends one [length, inner] slab. Returns the end of what it wrote.
template <class T>
T* blend_slab(const T* in, std::int64_t inner, const TapTable& table, T* out) {
  for (std::size_t at = 0; at + 1 < table.starts.size(); ++at, out += inner) {
    const std::span taps(table.taps.data() + table.starts[at], table.taps.data() + table.starts[at + 1]);
    if (inner == 1) {
      T sum = 0;
      for (const Tap& tap : taps) sum += in[tap.index] * tap.weight;
      *out = sum;
      continue;
    }
    std::fill_n(out, inner, T{0});
    for (const auto [index, weight] : taps) {
      for (std::int64_t i = 0; i < inner; ++i) out[i] += in[index * inner + i] * weight;
    }
  }
  return out;
}

/// The same for all slabs, where no output has more than two taps.
void blend_pairs(Call& call, const float* input, std::int64_t length, std::int64_t inner, const TapTable& table,
                 std::span<float> output) {
  std::vector<kernels::Blend> blends;
  for (std::size_t at = 0; at + 1 < table.starts.size(); ++at) {
    // A tap by itself counts as two halves, since a share of 0 would turn infinity into NaN.
    const std::size_t count = table.starts[at + 1] - table.starts[at];
    const Tap none{0, 0}, first = count > 0 ? table.taps[table.starts[at]] : none;
    const Tap second = count > 1 ? table.taps[table.starts[at] + 1] : first;
    const float share = count > 1 ? 1 : 0.5F;
    blends.push_back({first.index, second.index, first.weight * share, second.weight * share});
  }
  const std::int64_t count = std::ssize(blends);
  call.kernels().parallel_for(std::ssize(output) / inner, inner / 4 + 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t size = 0; begin < end; begin += size) {
      size = std::min(count - begin % count, end - begin);
      call.kernels().vectors().images.blend(input + begin / count * length * inner, inner, &blends[begin % count], size,
                                            &output[begin * inner]);
    }
  });
}

class Resize {
 public:
  explicit Resize(Setup& setup)
      : mode_(setup.choice<Mode>("mode", {"nearest", "linear", "cubic"})),
        mapping_(setup.choice<Mapping>("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(setup.choice<Rounding>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy_(setup.choice<AspectPolicy>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        axes_(setup.optional<Shape>("axes")),
        antialias_(setup.flag("antialias")),
        exclude_outside_(setup.flag("exclude_outside")),
        cubic_coefficient_(setup.real("cubic_coeff_a", -0.75F)),
        extrapolation_(setup.real("extrapolation_value", 0)) {}

  void operator()(Call& call) const {
    const Tensor& input = call.input(0);
    const std::vector<Axis> axes = changed_axes(call);
    Shape shape = input.shape();
    for (const Axis& axis : axes) shape[axis.index] = axis.output;
    if (element_count(shape) == 0) return void(call.output(input.type(), shape));

    Tensor result = mode_ == Mode::nearest ? input : blendable(input);
    for (const Axis& axis : axes) {
      result = mode_ == Mode::nearest ? take_along(call, result, axis.index, nearest_indices(axis))
                                      : interpolate(call, result, axis);
    }
    if (mode_ != Mode::nearest) result = restored(result, input.type());
    if (mapping_ == Mapping::tf_crop_and_resize) {
      for (const Axis& axis : axes) result = extrapolate(call, result, axis);
    }
    call.set_output(result);
  }

 private:
  std::vector<Axis> changed_axes(const Call& call) const {
    const Shape &shape = call.input(0).shape(), named = axes_.value_or(all_axes(shape.size()));
    axis_mask(named, shape.size());  // rejects repeats
    std::vector<Axis> axes;
    for (const std::int64_t axis : named) {
      const std::size_t index = resolve_axis(axis, shape.size());
      axes.push_back({index, shape[index]});
    }
    const bool by_sizes = call.optional_input(3) && call.input(3).size() > 0;
    const std::vector<double> given = to_vector<double>(call.input(by_sizes ? 3 : 2));
    if (given.size() != axes.size()) fail_input("expected {} scales or sizes, found {}", axes.size(), given.size());
    by_sizes ? apply_sizes(given, axes) : apply_scales(given, axes);
    if (mapping_ == Mapping::tf_crop_and_resize) apply_crop(to_vector<float>(call.input(1)), axes);
    std::erase_if(axes, [](const Axis& axis) { return axis.is_unchanged(); });
    // The last axis goes first, while the tensor is small: it is the one that moves single elements.
    std::ranges::sort(axes, std::greater(), &Axis::index);
    return axes;
  }

  static void apply_scales(const std::vector<double>& scales, std::vector<Axis>& axes) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (!(scales[i] > 0)) fail_input("expected positive scales, found {}", scales[i]);
      Axis& axis = axes[i];
      axis.scale = static_cast<float>(scales[i]);
      axis.extent = axis.scale * static_cast<float>(axis.input);
      axis.set_output(axis.scale == 1 ? static_cast<double>(axis.input) : std::floor(axis.extent));
    }
  }

  void apply_sizes(const std::vector<double>& sizes, std::vector<Axis>& axes) const {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      Axis& axis = axes[i];
      axis.set_output(sizes[i]);
      axis.extent = static_cast<float>(axis.output);
      axis.scale = axis.input == 0 ? 1 : axis.extent / static_cast<float>(axis.input);
    }
    if (policy_ == AspectPolicy::stretch || axes.empty()) return;
    const auto [least, greatest] = std::ranges::minmax(axes, {}, &Axis::scale);
    for (Axis& axis : axes) {
      axis.scale = policy_ == AspectPolicy::not_larger ? least.scale : greatest.scale;
      axis.extent = axis.scale * static_cast<float>(axis.input);
      axis.set_output(std::round(axis.extent));
    }
  }

  static void apply_crop(const std::vector<float>& roi, std::vector<Axis>& axes) {
    if (roi.size() != 2 * axes.size()) fail_input("expected a roi of {} values, found {}", 2 * axes.size(), roi.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].crop_start = roi[i];
      axes[i].crop_end = roi[axes.size() + i];
    }
  }

  Shape nearest_indices(const Axis& axis) const {
    Shape indices(axis.output);
    for (std::int64_t at = 0; at < axis.output; ++at) {
      const float position = bounded_position(position_of(mapping_, at, axis)), below = std::floor(position),
                  fraction = position - below;
      const bool up = (rounding_ == Rounding::prefer_floor && fraction > 0.5F) ||
                      (rounding_ == Rounding::prefer_ceil && fraction >= 0.5F) ||
                      (rounding_ == Rounding::ceil && fraction > 0);
      indices[at] = std::clamp<std::int64_t>(static_cast<std::int64_t>(below) + (up ? 1 : 0), 0, axis.input - 1);
    }
    return indices;
  }

  TapTable tap_table(const Axis& axis) const {
    const Filter filter{mode_ == Mode::cubic, cubic_coefficient_, antialias_ ? std::min(axis.scale, 1.0F) : 1};
    const auto inside = [&](const Tap& tap) { return std::clamp<std::int64_t>(tap.index, 0, axis.input - 1); };
    TapTable table;
    std::vector<Tap> taps;
    for (std::int64_t at = 0; at < axis.output; ++at) {
      filter.taps_around(position_of(mapping_, at, axis), taps);
      if (exclude_outside_) std::erase_if(taps, [&](const Tap& tap) { return inside(tap) != tap.index; });
      double total = 0;
      for (const Tap& tap : taps) total += tap.weight;
      for (const Tap& tap : taps) table.taps.push_back({inside(tap), static_cast<float>(tap.weight / total)});
      table.starts.push_back(table.taps.size());
    }
    return table;
  }

  Tensor interpolate(Call& call, const Tensor& input, const Axis& axis) const {
    Shape shape = input.shape();
    shape[axis.index] = axis.output;
    Tensor result = call.temporary(input.type(), shape);
    const TapTable table = tap_table(axis);
    const std::int64_t inner = element_count(shape, axis.index + 1, shape.size());
    if (mode_ == Mode::linear && !antialias_ && input.type() == ElementType::float32 && inner > 1) {
      blend_pairs(call, input.values<float>().data(), axis.input, inner, table, result.values<float>());
      return result;
    }
    visit_among<float, double>(input.type(), [&]<class T>() {
      const std::span<const T> in = input.values<T>();
      T* out = result.values<T>().data();
      for (std::size_t at = 0; at < in.size(); at += axis.input * inner) out = blend_slab(&in[at], inner, table, out);
    });
    return result;
  }

  /// Overwrites what a crop took from outside the input.
  Tensor extrapolate(Call& call, const Tensor& resized, const Axis& axis) const {
    Shape indices(axis.output);
    for (std::int64_t at = 0; at < axis.output; ++at) {
      const float position = position_of(mapping_, at, axis);
      indices[at] = position >= 0 && position <= static_cast<float>(axis.input - 1) ? at : -1;
    }
    if (std::ranges::min(indices) >= 0) return resized;
    const Tensor fill = converted(scalar_tensor(extrapolation_), resized.type());
    return take_along(call, resized, axis.index, indices, &fill);
  }

  Mode mode_;
  Mapping mapping_;
  Rounding rounding_;
  AspectPolicy policy_;
  std::optional<Shape> axes_;
  bool antialias_, exclude_outside_;
  float cubic_coefficient_, extrapolation_;
};

constexpr OpEntry kResizeOps[] = {{.op = "Resize", .create = create<Resize>, .takes_half = true}};

}  // namespace

std::span<const OpEntry> resize_ops() { return kResizeOps; }

}  // namespace qfuse::runtime
