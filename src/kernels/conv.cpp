#include "kernels/conv.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"
#include "kernels/depthwise.h"
#include "kernels/float_depthwise.h"
#include "kernels/results.h"
#include "kernels/winograd.h"

namespace qfuse::kernels {
namespace {

/// A filter up to this size stays in the L2 cache while the image streams past it. A larger one streams itself,
/// a panel at a time.
constexpr std::size_t kResidentFilterBytes = std::size_t{512} * 1024;

/// Beyond this, a matrix comes from far memory again for each panel, so several panels take each slice of it in turn.
constexpr std::int64_t kResidentInputBytes = std::int64_t{3} << 20;
constexpr std::int64_t kPanelsTogether = 8;

struct alignas(64) Sums {
  std::byte bytes[kMaxBlockRows * kSumsRowBytes];
};

/// Adds to the sums of `Rows` windows what their weights lost to the pair rule.
template <int Rows>
void add_excesses(std::span<const Excess> excesses, const std::ptrdiff_t* taps, const std::byte* const* rows,
                  std::ptrdiff_t input_offset, std::byte* sums) {
  for (auto excess = excesses.begin(); excess != excesses.end();) {
    const int column = excess->column;
    std::uint32_t totals[Rows] = {};
    for (; excess != excesses.end() && excess->column == column; ++excess) {
      const std::ptrdiff_t offset = input_offset + taps[excess->tap] + excess->offset;
      for (int r = 0; r < Rows; ++r) totals[r] += static_cast<int>(rows[r][offset]) * excess->weight;
    }
    for (int r = 0; r < Rows; ++r) reinterpret_cast<std::uint32_t*>(sums)[r * kSumsStride + column] += totals[r];
  }
}

/// Blocks of windows: as few as may be, unless that leaves a few tasks that the threads cannot share evenly.
std::int64_t count_blocks(std::int64_t windows, std::int64_t panels, std::int64_t threads) {
  constexpr std::int64_t kLeastRows = 12, kManyTasksEach = 6;
  const std::int64_t least = divide_up(windows, kMaxBlockRows);
  if (least * panels >= kManyTasksEach * threads) return least;
  for (std::int64_t blocks = least; blocks * kLeastRows <= windows; ++blocks) {
    if (blocks * panels % threads == 0) return blocks;
  }
  return least;
}

/// The windows from `begin` up to `end`.
struct Stretch {
  std::int64_t begin, end;
};

/// The windows of a single plane in which some of these runs lie on a line of the image, and not of its padding.
Stretch windows_on_image(const Window& window, std::span<const PackedFilter::Run> runs) {
  const WindowAxis &down = window.axes[0], &across = window.axes[1];
  const auto [least, greatest] = std::ranges::minmax(runs, {}, &PackedFilter::Run::tap);
  const auto lines_before = [&](std::int64_t line, std::int64_t tap) {
    const std::int64_t distance = down.pad_begin + line - tap / across.kernel * down.dilation;
    return std::min(divide_up(std::max<std::int64_t>(distance, 0), down.stride), down.output);
  };
  return {lines_before(0, greatest.tap) * across.output, lines_before(down.input, least.tap) * across.output};
}

/// The product of an image with a filter, as tasks of one block of windows by one panel, or by a few.
class Product {
 public:
  /// `integers` is the filter again, unless it is of floats.
  Product(Context& context, const Window& window, const PaddedImage::Source& source, const PackedFilter& filter,
          const IntegerFilter* integers, const Results& results)
      : context_(context),
        filter_(filter),
        integers_(integers),
        results_(results),
        image_(context, window, source),
        taps_(image_.tap_offsets()),
        pixels_(window.output_pixels()),
        blocks_(count_blocks(pixels_, std::ssize(filter.panels), context.threads())),
        input_streams_(filter.shape.groups == 1 && filter.shape.taps == 1 &&
                       pixels_ * source.pixel_bytes > kResidentInputBytes),
        asymmetric_(integers && !integers->zero_points.empty()),
        corrects_(asymmetric_ || (integers && !integers->excesses.empty())) {
    ensure(window.taps() == filter.shape.taps, "the window matches the filter");
    spans_.reserve(filter.runs.size());
    for (const PackedFilter::Run& run : filter.runs) spans_.push_back({taps_[run.tap] + run.offset, run.steps});
    // Padding of zeros, as after a Relu, adds nothing. In a plane of 7 lines it is a tenth of the work.
    const bool skips = integers && !corrects_ && source.fill == 0 && window.batch == 1 && window.axes.size() == 2;
    stretches_.reserve(filter.slices.size());
    std::span<const PackedFilter::Run> runs = filter.runs;
    for (const PackedFilter::Slice& slice : filter.slices) {
      stretches_.push_back(skips ? windows_on_image(window, runs.first(slice.runs)) : Stretch{0, pixels_});
      runs = runs.subspan(slice.runs);
    }
  }

  void run() const {
    const std::int64_t panels = std::ssize(filter_.panels);
    const bool panels_inside = filter_.weight_bytes <= kResidentFilterBytes || asymmetric_;
    const std::int64_t together = input_streams_ && !panels_inside ? kPanelsTogether : 1,
                       teams = divide_up(panels, together);
    // Few rows wait for their weights, as long as this many would compute.
    constexpr std::int64_t kLeastRows = 16;
    const std::int64_t even_rows = pixels_ / blocks_, taller_blocks = pixels_ % blocks_;
    const std::int64_t cost =
        std::max(even_rows, kLeastRows) * (static_cast<std::int64_t>(filter_.weight_bytes) / teams / 64 + 32);
    context_.parallel_for(blocks_ * teams, cost, [&](std::int64_t begin, std::int64_t end) {
      Sums sums[kPanelsTogether];
      RowSums row_sums;
      const std::byte* rows[kMaxBlockRows];
      TileBlock tiles{.rows = rows};  // passed by reference: copying it would wait for the stores to its fields
      std::int64_t located_block = -1;
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t block = panels_inside ? task / teams : task % blocks_;
        const std::int64_t lead = (panels_inside ? task % teams : task / blocks_) * together;
        const Panels team = std::span(filter_.panels).subspan(lead, std::min(together, panels - lead));
        const std::int64_t first = block * even_rows + std::min(block, taller_blocks);
        const auto count = static_cast<int>(even_rows + (block < taller_blocks ? 1 : 0));
        if (std::exchange(located_block, block) != block) {
          image_.locate(first, count, rows);
          row_sums.input_offset = -1;
        }
        tiles.row_count = count;
        tiles.input_offset = team[0].input_offset;
        multiply(tiles, team, filter_.weights.get(), results_.initial(0), sums, corrects_ ? kKeepSums : first);
        for (std::size_t i = 0; i < team.size() && corrects_; ++i) {
          correct(tiles, lead + i, row_sums, sums[i]);
          results_.write(sums[i].bytes, {first, count, team[i].first_channel, team[i].columns});
        }
      }
    });
  }

 private:
  using Panels = std::span<const PackedFilter::Panel>;
  static constexpr std::int64_t kKeepSums = -1;

  /// Of the inputs under each window, for the group that starts at `input_offset`.
  struct RowSums {
    Sums sums;
    std::ptrdiff_t input_offset = -1;
  };

  /// Writes the results from `first_window` on, or with kKeepSums fills one of `sums` for each panel.
  void multiply(TileBlock& block, Panels panels, const std::byte* weights, const std::byte* initial, Sums* sums,
                std::int64_t first_window) const {
    block.spans = spans_.data();
    std::size_t steps_done = 0;
    for (const PackedFilter::Slice& slice : filter_.slices) {
      block.span_count = slice.runs;
      block.initial_stride = steps_done == 0 ? 0 : kSumsRowBytes;
      for (std::size_t i = 0; i < panels.size(); ++i) {
        const PackedFilter::Panel& panel = panels[i];
        const std::size_t step_bytes = std::size_t{4} * panel.vectors * filter_.kernel.lanes;
        block.vectors = panel.vectors;
        block.weights = weights + panel.weight_offset + steps_done * step_bytes;
        block.weight_bytes = slice.steps * step_bytes;
        block.sums = sums[i].bytes;
        block.initial = steps_done == 0 ? initial + panel.first_channel * 4 : block.sums;
        if (first_window == kKeepSums) {
          filter_.kernel.multiply(block);
        } else {
          multiply_slice(block, &slice - filter_.slices.data(),
                         {first_window, block.row_count, panel.first_channel, panel.columns});
        }
      }
      block.spans += slice.runs;
      steps_done += slice.steps;
    }
  }

  /// Leaves out the windows to which the slice adds nothing. The last slice writes the results.
  void multiply_slice(TileBlock& whole, std::size_t slice, const Region& region) const {
    const auto row_of = [&](std::int64_t window) {
      return static_cast<int>(std::clamp<std::int64_t>(window - region.first_window, 0, region.rows));
    };
    const auto part = [&](int begin, int end) {
      return Region{region.first_window + begin, end - begin, region.first_channel, region.columns};
    };
    const int first = row_of(stretches_[slice].begin), last = std::max(first, row_of(stretches_[slice].end));
    const bool is_last = slice + 1 == stretches_.size();
    const auto run = [&](TileBlock& rows) {
      is_last ? results_.multiply_and_write(filter_.kernel, rows, part(first, last)) : filter_.kernel.multiply(rows);
    };
    if (last - first == region.rows) return run(whole);
    TileBlock block = whole;
    for (const auto& [begin, end] : {std::pair(0, first), std::pair(last, region.rows)}) {
      for (int row = begin; row < end && slice == 0; ++row)
        std::memcpy(block.sums + row * kSumsRowBytes, block.initial, kSumsRowBytes);
      if (is_last && begin < end) results_.write(block.sums + begin * kSumsRowBytes, part(begin, end));
    }
    if (first == last) return;
    block.rows += first;
    block.row_count = last - first;
    block.initial += first * block.initial_stride;
    block.sums += first * kSumsRowBytes;
    run(block);
  }

  /// For the weights' excesses and zero points.
  void correct(TileBlock& tiles, std::size_t index, RowSums& row_sums, Sums& sums) const {
    if (!integers_->excesses.empty()) {
      constexpr int kTogether = 6;
      for (int row = 0; row < tiles.row_count;) {
        const bool many = row + kTogether <= tiles.row_count;
        (many ? add_excesses<kTogether> : add_excesses<1>)(integers_->excesses[index], taps_.data(), tiles.rows + row,
                                                           tiles.input_offset, sums.bytes + row * kSumsRowBytes);
        row += many ? kTogether : 1;
      }
    }
    if (!asymmetric_) return;
    static constexpr std::byte kZeros[kSumsRowBytes] = {};
    static constexpr PackedFilter::Panel kOnes[] = {{.vectors = 1}};
    if (std::exchange(row_sums.input_offset, tiles.input_offset) != tiles.input_offset)
      multiply(tiles, kOnes, integers_->row_summer.get(), kZeros, &row_sums.sums, kKeepSums);
    const PackedFilter::Panel& panel = filter_.panels[index];
    context_.vectors().subtract_zero_points(sums.bytes, tiles.row_count, panel.columns, row_sums.sums.bytes,
                                            &integers_->zero_points[panel.first_channel]);
  }

  const Context& context_;
  const PackedFilter& filter_;
  const IntegerFilter* integers_;
  const Results& results_;
  PaddedImage image_;
  std::vector<std::ptrdiff_t> taps_;
  std::int64_t pixels_;
  std::int64_t blocks_;
  bool input_streams_;
  bool asymmetric_;
  bool corrects_;
  std::vector<Span> spans_;
  std::vector<Stretch> stretches_;  // for each slice, the windows that need it
};

}  // namespace

FloatFilter pack_filter(Context& context, const FilterShape& shape, const float* weights, WeightStrides strides,
                        const Window& window) {
  if (!winograd_pays(context.vectors().float_winograd, sizeof(float), shape, window))
    return pack_filter(context.isa(), shape, weights, strides);
  return {{.shape = shape}, pack_winograd(context, shape, weights, strides)};
}

void convolve(Context& context, const Window& window, const float* input, const FloatFilter& filter,
              const FloatEpilogue& epilogue, float* output) {
  if (window.output_pixels() == 0) return;
  const FilterShape& shape = filter.packed.shape;
  const PaddedImage::Source source{.pixels = reinterpret_cast<const std::byte*>(input),
                                   .pixel_bytes = shape.groups * shape.inputs * 4,
                                   .fill = 0,
                                   .overread = filter.packed.overreads};
  const Results results(context, shape.output_channels(), epilogue, output);
  if (filter.winograd) return convolve_winograd(context, window, source, *filter.winograd, results);
  if (convolve_depthwise(context, window, input, filter.packed, results)) return;
  Product(context, window, source, filter.packed, nullptr, results).run();
}

IntegerFilter pack_filter(const Isa& isa, const FilterShape& shape, const ByteWeights& weights, const Window& window) {
  IntegerFilter filter{.packed = {.shape = shape}, .bundled = pack_bundled(isa, shape, weights, window)};
  if (winograd_pays(isa.tiles->winograd, 1, shape, window)) filter.winograd = pack_winograd(isa, shape, weights);
  if (!filter.bundled && !filter.winograd) return pack_filter(isa, shape, weights);
  filter.sums.resize(shape.output_channels());
  for (std::int64_t channel = 0; channel < shape.output_channels(); ++channel) {
    for (std::int64_t input = 0; input < shape.inputs; ++input) {
      for (std::int64_t tap = 0; tap < shape.taps; ++tap) filter.sums[channel] += weights.centred(channel, input, tap);
    }
  }
  return filter;
}

void convolve(Context& context, const Window& window, const ByteInput& input, const IntegerFilter& filter,
              const IntegerEpilogue& epilogue, std::byte* output) {
  if (window.output_pixels() == 0) return;
  const FilterShape& shape = filter.packed.shape;
  const std::uint32_t zero_point = input.params.zero_point + (input.params.is_signed ? 128 : 0);
  const Results results(context, filter, zero_point, epilogue, output);
  const PaddedImage::Source source{.pixels = input.values,
                                   .pixel_bytes = shape.groups * shape.inputs,
                                   .fill = zero_point * 0x01010101,
                                   .flip_sign = input.params.is_signed,
                                   .overread = filter.packed.overreads};
  if (filter.bundled) return convolve_bundled(context, window, source, *filter.bundled, results);
  if (filter.winograd) return convolve_winograd(context, window, source, *filter.winograd, results);
  Product(context, window, source, filter.packed, &filter, results).run();
}

}  // namespace qfuse::kernels
