// GridSample, on images of any rank.
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/interpolation.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Opset 20 renamed bilinear and bicubic.
enum class SampleMode { linear, bilinear, nearest, cubic, bicubic };
enum class Padding { zeros, border, reflection };

class GridSample {
 public:
  explicit GridSample(Setup& setup)
      : mode_(setup.choice<SampleMode>("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
        padding_(setup.choice<Padding>("padding_mode", {"zeros", "border", "reflection"})),
        align_corners_(setup.flag("align_corners")) {}

  void operator()(Call& call) {
    const Tensor image = blendable(call.input(0)), grid = converted(call.input(1), ElementType::float32);
    Tensor result = call.temporary(image.type(), sampled_shape(image.shape(), grid.shape()));
    if (result.size() > 0) {
      if (image.size() == 0) fail_input("an empty image of shape {} cannot be sampled", shape_text(image.shape()));
      visit_among<float, double>(image.type(), [&]<class T>() { sample<T>(image, grid, result); });
    }
    call.set_output(restored(result, call.input(0).type()));
  }

 private:
  static Shape sampled_shape(const Shape& image, const Shape& grid) {
    if (image.size() < 3 || grid.size() != image.size() || grid[0] != image[0] || grid.back() != std::ssize(image) - 2)
      fail_input("a grid of shape {} does not suit an image of shape {}", shape_text(grid), shape_text(image));
    Shape shape(grid.begin(), grid.end() - 1);
    shape.insert(shape.begin() + 1, image[1]);
    return shape;
  }

  template <class T>
  void sample(const Tensor& image, const Tensor& grid, Tensor& result) {
    const Shape& shape = image.shape();
    const std::int64_t plane_size = element_count(shape, 2, shape.size()),
                       points = element_count(result.shape(), 2, shape.size());
    const T* in = image.values<T>().data();
    T* out = result.values<T>().data();
    const float* coordinates = grid.values<float>().data();
    for (std::int64_t at = 0; at < shape[0] * points; ++at, coordinates += shape.size() - 2) {
      locate(shape, coordinates);
      const std::int64_t first_plane = at / points * shape[1], point = at % points;
      for (std::int64_t plane = first_plane; plane < first_plane + shape[1]; ++plane) {
        T sum = 0;
        for (const Tap& tap : stencil_.taps()) sum += in[plane * plane_size + tap.index] * tap.weight;
        out[plane * points + point] = sum;
      }
    }
  }

  /// `coordinates` start with the innermost axis.
  void locate(const Shape& image, const float* coordinates) {
    stencil_.reset();
    for (std::size_t axis = 2; axis < image.size(); ++axis) {
      const float position = position_of(coordinates[image.size() - 1 - axis], image[axis]);
      if (mode_ == SampleMode::nearest) {
        taps_.assign(1, {std::llrint(bounded_position(position)), 1});
      } else {
        Filter{.cubic = mode_ == SampleMode::cubic || mode_ == SampleMode::bicubic}.taps_around(position, taps_);
      }
      for (Tap& tap : taps_) tap.index = padded(tap.index, image[axis]);
      stencil_.add_axis(image[axis], taps_);
    }
  }

  /// From [-1, 1] to pixels.
  float position_of(float coordinate, std::int64_t length) const {
    const auto size = static_cast<float>(length);
    return align_corners_ ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  }

  /// The pixel that stands in for `index`. With zeros as padding, it stays outside.
  std::int64_t padded(std::int64_t index, std::int64_t length) const {
    if (padding_ == Padding::zeros || (index >= 0 && index < length)) return index;
    if (padding_ == Padding::border || length == 1) return index < 0 ? 0 : length - 1;
    // The mirror is at the centre of the outermost pixel if corners are aligned, and else at its outer edge.
    const std::int64_t period = 2 * (align_corners_ ? length - 1 : length), phase = (index % period + period) % period;
    return phase < length ? phase : period - phase - (align_corners_ ? 0 : 1);
  }

  SampleMode mode_;
  Padding padding_;
  bool align_corners_;
  Stencil stencil_;
  std::vector<Tap> taps_;
};

// The image and the grid have types of their own, so a 16-bit grid must not decide the output's.
constexpr OpEntry kGridSampleOps[] = {{.op = "GridSample", .create = create<GridSample>, .takes_half = true}};

}  // namespace

std::span<const OpEntry> grid_sample_ops() { return kGridSampleOps; }

}  // namespace qfuse::runtime
