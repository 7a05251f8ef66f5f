// DeformConv: each output pixel's displaced taps are sampled into a row, and one matrix product does the rest.

#include "core/shape.h"
#include "runtime/ops/image.h"
#include "runtime/ops/interpolation.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

enum DeformInput : std::size_t { kImage, kWeight, kOffsets, kBias, kMask };

/// Reads the channels-last image at the displaced taps of a window.
class Sampler {
 public:
  /// Throws InputError unless the offsets and the mask suit the window.
  Sampler(const Call& call, const kernels::Window& window, std::int64_t groups)
      : axes_(window.axes),
        image_(call.floats(kImage)),
        offsets_(call.floats(kOffsets)),
        mask_(call.optional_input(kMask) ? call.floats(kMask) : std::span<const float>()),
        groups_(groups),
        channels_(call.input(kImage).shape().back()),
        plane_size_(element_count(call.input(kImage).shape(), 1, axes_.size() + 1)),
        taps_(window.taps()) {
    Shape shape{window.batch, groups * taps_};
    for (const kernels::WindowAxis& axis : axes_) shape.push_back(axis.output);
    pixels_ = element_count(shape, 2, shape.size());
    if (call.optional_input(kMask)) expect_shape("a mask", call.input(kMask), shape);
    shape[1] *= std::ssize(axes_);
    expect_shape("offsets", call.input(kOffsets), shape);
  }

  /// Per sample.
  std::int64_t pixels() const { return pixels_; }

  /// Fills `row`, [channels, taps], for one output pixel.
  void gather(std::int64_t sample, std::int64_t pixel, float* row) {
    std::fill_n(row, channels_ * taps_, 0.0F);
    const std::int64_t width = channels_ / groups_;
    for (std::int64_t group = 0; group < groups_; ++group) {
      for (std::int64_t tap = 0; tap < taps_; ++tap) {
        const std::int64_t field = (sample * groups_ + group) * taps_ + tap;
        locate(field, pixel, tap);
        const float gain = mask_.empty() ? 1 : mask_[field * pixels_ + pixel];
        float* out = row + group * width * taps_ + tap;
        for (const auto [index, weight] : stencil_.taps()) {
          const float* in = &image_[(sample * plane_size_ + index) * channels_ + group * width];
          for (std::int64_t channel = 0; channel < width; ++channel)
            out[channel * taps_] += gain * weight * in[channel];
        }
      }
    }
  }

 private:
  /// `field` numbers the combinations of sample, offset group and tap.
  void locate(std::int64_t field, std::int64_t pixel, std::int64_t tap) {
    stencil_.reset();
    std::int64_t inner_pixels = pixels_, inner_taps = taps_, offset_plane = field * std::ssize(axes_);
    for (const kernels::WindowAxis& axis : axes_) {
      inner_pixels /= axis.output;
      inner_taps /= axis.kernel;
      const std::int64_t regular = pixel / inner_pixels % axis.output * axis.stride - axis.pad_begin +
                                   tap / inner_taps % axis.kernel * axis.dilation;
      Filter{}.taps_around(static_cast<float>(regular) + offsets_[offset_plane++ * pixels_ + pixel], axis_taps_);
      stencil_.add_axis(axis.input, axis_taps_);
    }
  }

  std::span<const kernels::WindowAxis> axes_;
  std::span<const float> image_, offsets_, mask_;
  std::int64_t groups_, channels_, plane_size_, taps_, pixels_;
  Stencil stencil_;
  std::vector<Tap> axis_taps_;
};

class DeformConv {
 public:
  explicit DeformConv(Setup& setup)
      : attributes_(setup, /*has_ceil_mode=*/false),
        groups_(setup.integer("group", 1)),
        offset_groups_(setup.integer("offset_group", 1)),
        filter_(setup.keep({kWeight})) {}

  void operator()(Call& call) {
    const Shape &image = call.input(kImage).shape(), &weight = call.input(kWeight).shape();
    expect_fit(image.back(), weight);
    const kernels::Window window = attributes_.slide(image, {weight.begin() + 2, weight.end()});
    Sampler sampler(call, window, offset_groups_);
    const std::int64_t depth = weight[1] * window.taps(), row_size = groups_ * depth;
    const auto& filter = filter_.get([&] {
      return kernels::pack_filter(call.kernels().isa(), {groups_, weight[0] / groups_, depth},
                                  call.floats(kWeight).data(), {depth, 1, 0});
    });
    const kernels::FloatEpilogue epilogue{bias_operand<float>(call, kBias, weight[0])};
    float* output = call.output(ElementType::float32, output_shape(window, weight[0])).values<float>().data();

    constexpr std::int64_t kRowsAtOnce = 256;
    Tensor block = call.temporary(ElementType::float32, {kRowsAtOnce, row_size});
    float* rows = block.values<float>().data();
    const std::int64_t total = window.output_pixels();
    for (std::int64_t first = 0; first < total; first += kRowsAtOnce) {
      const std::int64_t count = std::min(kRowsAtOnce, total - first);
      for (std::int64_t at = first; at < first + count; ++at)
        sampler.gather(at / sampler.pixels(), at % sampler.pixels(), rows + (at - first) * row_size);
      convolve(call.kernels(), {.batch = count}, rows, filter, epilogue, output + first * weight[0]);
    }
    call.resources().work.floating += total * element_count(weight);
  }

 private:
  void expect_fit(std::int64_t channels, const Shape& weight) const {
    if (weight.size() < 3 || element_count(weight) == 0 || groups_ < 1 || weight[0] % groups_ != 0 ||
        weight[1] * groups_ != channels) {
      fail_input("a weight of shape {} in {} groups does not suit {} input channels", shape_text(weight), groups_,
                 channels);
    }
    if (offset_groups_ < 1 || channels % offset_groups_ != 0)
      fail_input("{} channels do not divide into {} offset groups", channels, offset_groups_);
  }

  WindowAttributes attributes_;
  std::int64_t groups_, offset_groups_;
  Derived<kernels::FloatFilter> filter_;
};

constexpr OpEntry kDeformConvOps[] = {{"DeformConv", create_on_images<DeformConv>}};

}  // namespace

std::span<const OpEntry> deform_conv_ops() { return kDeformConvOps; }

}  // namespace qfuse::runtime
