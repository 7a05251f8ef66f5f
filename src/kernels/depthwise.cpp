#include "kernels/depthwise.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/shape.h"
#include "kernels/arena.h"

namespace qfuse::kernels {
namespace {

/// The panels take a band of lines in turn, so it should stay in the L2 cache.
constexpr std::int64_t kBandBytes = std::int64_t{192} * 1024;

constexpr std::int64_t kMostDepthwiseTaps = 128;

/// False if a weight does not fit its place.
template <class Element>
bool fill_panel(const BundledFilter& filter, const PackedFilter::Panel& panel, const ByteWeights& weights,
                const Window& window) {
  constexpr std::int64_t kLines = 4 / sizeof(Element);
  const std::int64_t height = window.axes[0].kernel, width = window.axes[1].kernel;
  auto* const out = reinterpret_cast<Element*>(filter.weights.get() + panel.weight_offset);
  for (std::int64_t phase = 0; phase < filter.pitch; ++phase) {
    if (filter.first_steps[phase] == filter.first_steps[phase + 1]) continue;
    for (std::int64_t tap = 0; tap < height * width; ++tap) {
      const std::int64_t line = phase + tap / width;
      const std::int64_t step = filter.first_steps[phase] + line / kLines * width + tap % width;
      for (std::int64_t column = 0; column < panel.columns; ++column) {
        const int weight = weights.centred(panel.first_channel + column, 0, tap);
        if (weight != static_cast<Element>(weight)) return false;
        out[(step * panel.vectors * filter.microkernels.tile.lanes + column) * kLines + line % kLines] =
            static_cast<Element>(weight);
      }
    }
  }
  return true;
}

/// The lines of the input, each of which may be read past its end.
class Lines {
 public:
  static std::int64_t storage_size(const Window& window, const PaddedImage::Source& source) {
    return round_up(3 * (window.axes[1].input * source.pixel_bytes + kOverreadBytes), 64);
  }

  Lines(const Window& window, const PaddedImage::Source& source, std::byte* storage)
      : vertical_(window.axes[0]),
        size_(window.axes[1].input * source.pixel_bytes),
        pixels_(source.pixels),
        padding_(storage),
        tail_(storage + size_ + kOverreadBytes) {
    std::memset(storage, static_cast<int>((source.fill & 0xff) ^ (source.flip_sign ? 0x80 : 0)), size_);
    const std::int64_t count = window.batch * vertical_.input;
    first_in_tail_ = size_ == 0 ? 0 : std::max<std::int64_t>(count - divide_up(kOverreadBytes, size_), 0);
    std::copy(pixels_ + first_in_tail_ * size_, pixels_ + count * size_, storage + size_ + kOverreadBytes);
  }

  const std::byte* at(std::int64_t image, std::int64_t padded_line) const {
    const std::int64_t line = padded_line - vertical_.pad_begin, index = image * vertical_.input + line;
    if (line < 0 || line >= vertical_.input) return padding_;
    return index < first_in_tail_ ? pixels_ + index * size_ : tail_ + (index - first_in_tail_) * size_;
  }

 private:
  WindowAxis vertical_;
  std::int64_t size_;
  const std::byte *pixels_, *padding_, *tail_;
  std::int64_t first_in_tail_;
};

/// One thread's ring of bundles, for the channels of one panel at a time.
class DepthwiseWorker {
 public:
  struct Job {
    const Window& window;
    const PaddedImage::Source& source;
    const BundledFilter& filter;
    const Results& results;

    std::int64_t pixel_bytes() const {
      return std::int64_t{4} * filter.panels[0].vectors * filter.microkernels.tile.lanes;
    }
    std::int64_t bundle_bytes() const {
      const WindowAxis& axis = window.axes[1];
      const std::int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
      return element_count(std::array{std::max(reach, axis.pad_begin + axis.input), pixel_bytes()});
    }
    std::int64_t slots() const {
      const std::int64_t lines = filter.microkernels.lines;
      std::int64_t steps = 0;
      for (std::int64_t phase = 0; phase < filter.pitch; ++phase)
        steps = std::max(steps, filter.first_steps[phase + 1] - filter.first_steps[phase]);
      return (steps / window.axes[1].kernel - 1) * (lines / filter.pitch) + 1;
    }
  };

  DepthwiseWorker(const Job& job, const Lines& lines, std::byte* ring)
      : job_(job), lines_(lines), ring_(ring), bundle_bytes_(job.bundle_bytes()), slots_(job.slots()) {
    const WindowAxis& axis = job.window.axes[1];
    const std::uint32_t fill = job.source.fill & (job.filter.microkernels.lines == 4 ? 0xffffffff : 0x00ff00ff);
    const std::int64_t words = job.pixel_bytes() / 4;
    for (std::int64_t slot = 0; slot < slots_; ++slot) {
      auto* const bundle = reinterpret_cast<std::uint32_t*>(ring + slot * bundle_bytes_);
      std::fill_n(bundle, axis.pad_begin * words, fill);
      std::fill(bundle + (axis.pad_begin + axis.input) * words, bundle + bundle_bytes_ / 4, fill);
    }
    for (std::int64_t x = 0; x < kMaxBlockRows && x < axis.output; ++x)
      rows_[x] = ring + x * axis.stride * job.pixel_bytes();
  }

  /// The output lines from `begin` up to `end`.
  void run(std::int64_t image, const PackedFilter::Panel& panel, std::int64_t begin, std::int64_t end) {
    const BundledFilter& filter = job_.filter;
    const WindowAxis &vertical = job_.window.axes[0], &horizontal = job_.window.axes[1];
    const std::int64_t step_bytes = std::int64_t{4} * panel.vectors * filter.microkernels.tile.lanes;
    const std::int64_t pixel_bytes = job_.pixel_bytes(), apart = filter.microkernels.lines / filter.pitch;
    std::fill_n(held_, slots_, -1);
    TileBlock block{.rows = rows_,
                    .spans = spans_,
                    .vectors = panel.vectors,
                    .initial = job_.results.initial(panel.first_channel),
                    .sums = sums_};
    for (std::int64_t y = begin; y < end; ++y) {
      const std::int64_t phase = y * vertical.stride % filter.pitch, first_step = filter.first_steps[phase];
      block.span_count = static_cast<int>(filter.first_steps[phase + 1] - first_step);
      block.weights = filter.weights.get() + panel.weight_offset + first_step * step_bytes;
      block.weight_bytes = filter.first_steps.back() * step_bytes;
      for (std::int64_t span = 0, index = y * vertical.stride / filter.pitch; span < block.span_count; index += apart) {
        const std::ptrdiff_t offset = bundle(image, panel, index);
        for (std::int64_t x = 0; x < horizontal.kernel; ++x)
          spans_[span++] = {offset + x * horizontal.dilation * pixel_bytes, 1};
      }
      for (std::int64_t x = 0; x < horizontal.output; x += kMaxBlockRows) {
        block.row_count = static_cast<int>(std::min<std::int64_t>(kMaxBlockRows, horizontal.output - x));
        block.input_offset = x * horizontal.stride * pixel_bytes;
        job_.results.multiply_and_write(filter.microkernels.tile, block,
                                        {(image * vertical.output + y) * horizontal.output + x, block.row_count,
                                         panel.first_channel, panel.columns});
      }
    }
  }

 private:
  /// Makes sure that the ring has a bundle, and returns its offset there.
  std::ptrdiff_t bundle(std::int64_t image, const PackedFilter::Panel& panel, std::int64_t index) {
    const std::int64_t slot = index % slots_;
    if (std::exchange(held_[slot], index) == index) return slot * bundle_bytes_;
    const WindowAxis& axis = job_.window.axes[1];
    LineBundle lines{.pixel_stride = job_.source.pixel_bytes,
                     .pixels = static_cast<int>(axis.input),
                     .vectors = panel.vectors,
                     .flip_sign = job_.source.flip_sign,
                     .output = ring_ + slot * bundle_bytes_ + axis.pad_begin * job_.pixel_bytes(),
                     .output_stride = job_.pixel_bytes()};
    for (int line = 0; line < job_.filter.microkernels.lines; ++line)
      lines.lines[line] = lines_.at(image, index * job_.filter.pitch + line) + panel.first_channel;
    job_.filter.microkernels.interleave(lines);
    return slot * bundle_bytes_;
  }

  alignas(64) std::byte sums_[kMaxBlockRows * kSumsRowBytes];
  const Job& job_;
  const Lines& lines_;
  std::byte* ring_;
  std::int64_t bundle_bytes_, slots_;
  std::int64_t held_[kMostDepthwiseTaps];
  const std::byte* rows_[kMaxBlockRows];
  Span spans_[kMostDepthwiseTaps];
};

}  // namespace

std::shared_ptr<const BundledFilter> pack_bundled(const Isa& isa, const FilterShape& shape, const ByteWeights& weights,
                                                  const Window& window) {
  const BundleKernels& microkernels = isa.tiles->bundles;
  if (!microkernels.interleave || !shape.depthwise() || window.axes.size() != 2 || shape.taps > kMostDepthwiseTaps)
    return nullptr;
  const WindowAxis& vertical = window.axes[0];
  if (vertical.dilation != 1 || vertical.kernel == 1) return nullptr;
  // At most two phases, since each has its own copy of the weights.
  BundledFilter filter{microkernels,
                       vertical.stride % 2 == 0 ? microkernels.lines : 2,
                       even_panels(microkernels.tile, shape.groups),
                       {0}};
  for (std::int64_t phase = 0; phase < filter.pitch; ++phase) {
    const bool occurs = phase % std::gcd(vertical.stride, filter.pitch) == 0;
    const std::int64_t bundles = occurs ? divide_up(phase + vertical.kernel, microkernels.lines) : 0;
    filter.first_steps.push_back(filter.first_steps.back() + bundles * window.axes[1].kernel);
  }
  std::size_t size = 0;
  for (PackedFilter::Panel& panel : filter.panels)
    panel.weight_offset =
        std::exchange(size, size + filter.first_steps.back() * panel.vectors * microkernels.tile.lanes * 4);
  filter.weights = allocate_streamed(size);
  for (const PackedFilter::Panel& panel : filter.panels) {
    if (!(microkernels.lines == 4 ? fill_panel<std::int8_t> : fill_panel<std::int16_t>)(filter, panel, weights, window))
      return nullptr;
  }
  return std::make_shared<BundledFilter>(std::move(filter));
}

void convolve_bundled(Context& context, const Window& window, const PaddedImage::Source& source,
                      const BundledFilter& filter, const Results& results) {
  const DepthwiseWorker::Job job{window, source, filter, results};
  const std::int64_t height = window.axes[0].output, panels = std::ssize(filter.panels);
  const std::int64_t image_bytes = window.axes[0].input * window.axes[1].input * source.pixel_bytes;
  // Threads share an image by lines, as they do in the layers around this one, unless the bands would be too thin.
  const std::int64_t wanted = round_up(divide_up(image_bytes + 1, kBandBytes), context.threads());
  const std::int64_t bands = std::clamp<std::int64_t>(height / 6, 1, wanted), tasks = window.batch * bands * panels;
  const std::int64_t workers = std::min<std::int64_t>(context.threads(), tasks);
  const std::int64_t ring_bytes = job.slots() * job.bundle_bytes(), shared = Lines::storage_size(window, source);
  std::byte* const storage = context.scratch(shared + workers * ring_bytes);
  const Lines lines(window, source, storage);
  const std::int64_t cost = window.output_pixels() * source.pixel_bytes / 16 * (window.taps() / 2 + 8) / workers;
  context.parallel_for(workers, cost, [&](std::int64_t begin, std::int64_t end) {
    DepthwiseWorker worker(job, lines, storage + shared + begin * ring_bytes);
    for (std::int64_t task = tasks * begin / workers; task < tasks * end / workers; ++task) {
      const std::int64_t band = task / panels % bands;
      worker.run(task / panels / bands, filter.panels[task % panels], height * band / bands,
                 height * (band + 1) / bands);
    }
  });
}

}  // namespace qfuse::kernels
