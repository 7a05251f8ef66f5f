#include "kernels/conv.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

constexpr std::ptrdiff_t kSumsRowBytes = std::ptrdiff_t{kSumsStride} * 4;

/// A filter up to this size stays in the L2 cache while the image streams past it. A larger one streams itself,
/// a panel at a time.
constexpr std::size_t kResidentFilterBytes = std::size_t{512} * 1024;

/// Beyond this, a matrix comes from far memory again for each panel, so several panels take each slice of it in turn.
constexpr std::int64_t kResidentInputBytes = std::int64_t{3} << 20;
constexpr std::int64_t kPanelsTogether = 8;

struct alignas(64) Sums {
  std::byte bytes[kMaxBlockRows * kSumsRowBytes];
};

/// The product of an image with a filter, as tasks of one block of windows by one panel, or by a few.
class Product {
 public:
  using Finish = FunctionRef<void(const SumsBlock&, std::int64_t first_window, std::int64_t first_channel)>;

  Product(Context& context, const Window& window, const PaddedImage::Source& source, const PackedFilter& filter)
      : context_(context),
        filter_(filter),
        image_(context, window, source),
        pixels_(window.output_pixels()),
        blocks_(divide_up(pixels_, kMaxBlockRows)),
        input_streams_(filter.shape.groups == 1 && filter.shape.taps == 1 &&
                       pixels_ * source.pixel_bytes > kResidentInputBytes) {
    ensure(window.taps() == filter.shape.taps, "the window matches the filter");
    const std::vector<std::ptrdiff_t> taps = image_.tap_offsets();
    spans_.reserve(filter.runs.size());
    for (const PackedFilter::Run& run : filter.runs) spans_.push_back({taps[run.tap] + run.offset, run.steps});
  }

  /// Sums start from `initial`, which has four bytes per output channel. `asymmetric` is the filter again if
  /// its weights keep zero points.
  void run(const void* initial, const IntegerFilter* asymmetric, std::byte* output, std::int64_t output_size,
           Finish finish) const {
    const std::int64_t panels = std::ssize(filter_.panels), stride = filter_.shape.output_channels() * output_size;
    const bool panels_inside = filter_.weight_bytes <= kResidentFilterBytes || asymmetric;
    const std::int64_t together = input_streams_ && !panels_inside ? kPanelsTogether : 1,
                       teams = divide_up(panels, together);
    const std::int64_t cost = pixels_ / blocks_ * (static_cast<std::int64_t>(filter_.weight_bytes) / teams / 64 + 32);
    context_.parallel_for(blocks_ * teams, cost, [&](std::int64_t begin, std::int64_t end) {
      Sums sums[kPanelsTogether], row_sums;
      const std::byte* rows[kMaxBlockRows];
      std::int64_t located_block = -1;
      std::ptrdiff_t summed_input = -1;
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t block = panels_inside ? task / teams : task % blocks_;
        const std::int64_t lead = (panels_inside ? task % teams : task / blocks_) * together;
        const Panels team = std::span(filter_.panels).subspan(lead, std::min(together, panels - lead));
        const std::int64_t first = pixels_ * block / blocks_;
        const auto count = static_cast<int>(pixels_ * (block + 1) / blocks_ - first);
        if (std::exchange(located_block, block) != block) {
          image_.locate(first, count, rows);
          summed_input = -1;
        }
        const TileBlock tiles{.rows = rows, .row_count = count, .input_offset = team[0].input_offset};
        multiply(tiles, team, filter_.weights.get(), initial, sums);
        if (asymmetric) {
          static constexpr std::byte kZeros[kSumsRowBytes] = {};
          static constexpr PackedFilter::Panel kOnes[] = {{.vectors = 1}};
          if (std::exchange(summed_input, tiles.input_offset) != tiles.input_offset)
            multiply(tiles, kOnes, asymmetric->row_summer.get(), kZeros, &row_sums);
          context_.vectors().subtract_zero_points(sums[0].bytes, count, team[0].columns, row_sums.bytes,
                                                  &asymmetric->zero_points[team[0].first_channel]);
        }
        for (std::size_t i = 0; i < team.size(); ++i) {
          const std::int64_t channel = team[i].first_channel;
          finish({sums[i].bytes, count, team[i].columns, output + first * stride + channel * output_size, stride},
                 first, channel);
        }
      }
    });
  }

 private:
  using Panels = std::span<const PackedFilter::Panel>;

  /// Fills one of `sums` for each panel.
  void multiply(TileBlock block, Panels panels, const std::byte* weights, const void* initial, Sums* sums) const {
    block.spans = spans_.data();
    std::size_t steps_done = 0;
    for (const PackedFilter::Slice& slice : filter_.slices) {
      block.span_count = slice.runs;
      block.initial_stride = steps_done == 0 ? 0 : kSumsRowBytes;
      for (std::size_t i = 0; i < panels.size(); ++i) {
        const std::size_t step_bytes = std::size_t{4} * panels[i].vectors * filter_.kernel.lanes;
        block.vectors = panels[i].vectors;
        block.weights = weights + panels[i].weight_offset + steps_done * step_bytes;
        block.weight_bytes = slice.steps * step_bytes;
        block.sums = sums[i].bytes;
        block.initial =
            steps_done == 0 ? static_cast<const std::byte*>(initial) + panels[i].first_channel * 4 : block.sums;
        filter_.kernel.multiply(block);
      }
      block.spans += slice.runs;
      steps_done += slice.steps;
    }
  }

  const Context& context_;
  const PackedFilter& filter_;
  PaddedImage image_;
  std::int64_t pixels_;
  std::int64_t blocks_;
  bool input_streams_;
  std::vector<Span> spans_;
};

/// One value per output channel, with room for the leaves to read whole vectors.
template <class T>
std::vector<T> per_channel(std::span<const T> values, const FilterShape& shape) {
  ensure(values.size() <= 1 || std::ssize(values) == shape.output_channels(), "there is a value per channel");
  std::vector<T> result(shape.output_channels() + kSumsStride, values.size() == 1 ? values[0] : T{});
  std::ranges::copy(values, result.begin());
  return result;
}

void copy_sums(const SumsBlock& block) {
  for (std::ptrdiff_t row = 0; row < block.rows; ++row) {
    std::memcpy(block.output + row * block.output_stride, block.sums + row * kSumsRowBytes,
                std::size_t{4} * block.columns);
  }
}

}  // namespace

void convolve(Context& context, const Window& window, const float* input, const FloatFilter& filter,
              const FloatEpilogue& epilogue, float* output) {
  if (window.output_pixels() == 0) return;
  const FilterShape& shape = filter.packed.shape;
  const PaddedImage::Source source{.pixels = reinterpret_cast<const std::byte*>(input),
                                   .pixel_bytes = shape.groups * shape.inputs * 4,
                                   .fill = 0,
                                   .overread = filter.packed.overreads};
  Product(context, window, source, filter.packed)
      .run(per_channel(epilogue.bias, shape).data(), nullptr, reinterpret_cast<std::byte*>(output), 4,
           [&](const SumsBlock& block, std::int64_t, std::int64_t) {
             context.vectors().clamp_sums(block, epilogue.min, epilogue.max);
           });
}

void convolve(Context& context, const Window& window, const ByteInput& input, const IntegerFilter& filter,
              const IntegerEpilogue& epilogue, std::byte* output) {
  using Output = IntegerEpilogue::Output;
  if (window.output_pixels() == 0) return;
  const FilterShape& shape = filter.packed.shape;
  const std::uint32_t zero_point = input.params.zero_point + (input.params.is_signed ? 128 : 0);
  // The tiles multiply the stored bytes, so the input's zero point is taken off in advance.
  std::vector<std::int32_t> initial = per_channel(epilogue.bias, shape);
  for (std::size_t channel = 0; channel < filter.sums.size(); ++channel) {
    initial[channel] = static_cast<std::int32_t>(initial[channel] - zero_point * filter.sums[channel]);
  }
  const std::vector<float> multipliers = per_channel(epilogue.multipliers, shape);
  const std::vector<float> float_bias =
      epilogue.output == Output::floats ? per_channel(epilogue.float_bias, shape) : std::vector<float>();
  const PaddedImage::Source source{.pixels = input.values,
                                   .pixel_bytes = shape.groups * shape.inputs,
                                   .fill = zero_point * 0x01010101,
                                   .flip_sign = input.params.is_signed,
                                   .overread = filter.packed.overreads};
  Product(context, window, source, filter.packed)
      .run(initial.data(), filter.zero_points.empty() ? nullptr : &filter, output,
           epilogue.output == Output::bytes ? 1 : 4,
           [&](const SumsBlock& block, std::int64_t first, std::int64_t channel) {
             switch (epilogue.output) {
               case Output::bytes:
                 return context.vectors().requantize_sums(block, &multipliers[channel], epilogue.rounding);
               case Output::floats:
                 return context.vectors().scale_sums(
                     block, epilogue.row_factors.empty() ? nullptr : &epilogue.row_factors[first],
                     &multipliers[channel], &float_bias[channel]);
               case Output::sums: return copy_sums(block);
             }
           });
}

}  // namespace qfuse::kernels
