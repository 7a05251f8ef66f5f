#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "core/error.h"
#include "core/planes.h"
#include "core/shape.h"
#include "kernels/short_attention.h"

namespace qfuse::kernels {
namespace {

/// With more queries than this, giving each a lane is faster than taking them one by one.
constexpr std::int64_t kFewQueries = 6;

struct KeyRange {
  std::int64_t first, end;
};

KeyRange within_window(const Attention& attention, const AttentionHead& head, std::int64_t query) {
  if (attention.window == 0) return {0, head.keys};
  const std::int64_t end = std::min(head.first_place + query + 1, head.keys);
  return {std::max<std::int64_t>(end - attention.window, 0), end};
}

void copy_floats(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride, std::int64_t columns,
                 std::int64_t rows) {
  copy_rows(reinterpret_cast<const std::byte*>(from), from_stride * 4, reinterpret_cast<std::byte*>(to), to_stride * 4,
            columns * 4, rows);
}

void copy_past(const Context& context, const Attention& attention, const AttentionHead& head, KeyRange rows) {
  const std::int64_t count = std::min(rows.end, head.past) - rows.first;
  for (const auto& [past, size] : {std::pair(head.past_keys, attention.depth), {head.past_values, attention.width}}) {
    if (count <= 0 || past.to == past.from) continue;
    // Rows that attention reads from their source are not needed again before all weights have passed the caches.
    if (rows.end <= head.past) {
      context.vectors().rows.stream(past.from + rows.first * size, 0, past.to + rows.first * size, 0, count * size, 1);
    } else {
      std::copy_n(past.from + rows.first * size, count * size, past.to + rows.first * size);
    }
  }
}

/// A mask as panels take it. Causal, windowed and padding masks come down to a range of keys for each query.
class PanelMask {
 public:
  void read(const MatrixView& mask, std::int64_t queries, std::int64_t keys) {
    // Beside any greater number, so low a one leaves a weight of exactly 0.
    const auto is_shown = [](float value) { return !(value <= -1e30F); };
    const std::int64_t rows = mask.row_stride == 0 ? 1 : queries;
    bool adds = false;
    for (std::int64_t query = 0; query < rows; ++query) {
      const float *const row = mask.values + query * mask.row_stride, *first = std::find_if(row, row + keys, is_shown);
      const float* end = std::find_if(std::reverse_iterator(row + keys), std::reverse_iterator(first), is_shown).base();
      if (first == end) first = row;
      ranges_.push_back({first - row, end - row});
      adds = adds || std::count(first, end, 0.0F) != end - first;
    }
    if (!adds) return;
    by_key_ = {mask.values, 1, 0};
    if (rows == 1) return;
    transposed_.resize(keys * queries + kSumsStride);
    transpose(mask.values, queries, keys, mask.row_stride, transposed_.data());
    by_key_ = {transposed_.data(), queries};
  }

  KeyRange range_of(std::int64_t query) const { return ranges_[ranges_.size() == 1 ? 0 : query]; }

  MatrixView from_query(std::int64_t first) const {
    return {by_key_.values ? by_key_.values + first * by_key_.column_stride : nullptr, by_key_.row_stride,
            by_key_.column_stride};
  }

 private:
  std::vector<KeyRange> ranges_;
  std::vector<float> transposed_;
  MatrixView by_key_{};
};

/// `storage` has room for two panels.
void attend_panel(const VectorKernels& microkernels, const Attention& attention, const AttentionHead& head,
                  const PanelMask* mask, const ShortHead* shorts, KeyRange queries, std::span<float> storage) {
  const std::int64_t count = queries.end - queries.first, depth = attention.depth, width = attention.width;
  const std::int64_t vectors = divide_up(count, microkernels.float_dense.lanes);
  const std::int64_t lanes = vectors * microkernels.float_dense.lanes;
  float *const turned = storage.data(), *const results = turned + storage.size() / 2;
  for (std::int64_t row = 0; row < count; ++row) {
    const float* const query = head.query.values + (queries.first + row) * head.query.row_stride;
    std::transform(query, query + depth, results + row * depth,
                   [scale = attention.scale](float x) { return x * scale; });
  }
  std::fill(results + count * depth, results + lanes * depth, 0.0F);
  float query_scales[kSumsStride];
  if (shorts && !round_queries(microkernels, results, lanes, depth, query_scales)) shorts = nullptr;
  transpose(results, lanes, depth, depth, turned);
  if (shorts) pair_rows(microkernels, turned, depth, lanes);

  std::int32_t firsts[kSumsStride], ends[kSumsStride];
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    const std::int64_t query = queries.first + std::min(lane, count - 1);
    const KeyRange range = mask ? mask->range_of(query) : within_window(attention, head, query);
    firsts[lane] = static_cast<std::int32_t>(range.first);
    ends[lane] = static_cast<std::int32_t>(range.end);
  }
  const auto [first, common_first] = std::ranges::minmax(std::span(firsts, lanes));
  const auto [common_end, end] = std::ranges::minmax(std::span(ends, lanes));
  microkernels.attention.attend_panel({turned, static_cast<int>(vectors), depth, width, head.key, head.value, first,
                                       end, mask ? mask->from_query(queries.first) : MatrixView{}, firsts, ends,
                                       common_first, common_end, attention.softcap, attention.nan_as_zero, results,
                                       shorts, query_scales});
  transpose(results, width, lanes, lanes, turned);
  copy_floats(turned, width, head.output + queries.first * head.output_stride, head.output_stride, width, count);
}

void attend_by_panels(Context& context, const Attention& attention, std::span<const AttentionHead> heads,
                      std::int64_t keys) {
  std::map<const float*, PanelMask> masks;
  for (std::int64_t index = 0; const AttentionHead& head : heads) {
    if (index++ % attention.group == 0) copy_past(context, attention, head, {0, head.keys + 1});
    if (head.mask.values && !masks.contains(head.mask.values))
      masks[head.mask.values].read(head.mask, attention.queries, head.keys);
  }
  const std::vector<ShortRows> shorts = round_heads(context, attention, heads);
  const TileKernel& tile = context.vectors().float_dense;
  const std::int64_t vectors = divide_up(attention.queries, tile.lanes), panels = divide_up(vectors, tile.max_vectors);
  const std::int64_t size = std::max(attention.depth, attention.width) * tile.lanes * tile.max_vectors;
  const std::int64_t cost = vectors / panels * keys * (attention.depth + attention.width);
  context.parallel_for(std::ssize(heads) * panels, cost, [&](std::int64_t begin, std::int64_t end) {
    std::vector<float> storage(2 * size + 16);
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(storage.data()) % 64 / sizeof(float);
    float* const aligned = &storage[skipped];
    for (std::int64_t task = begin; task < end; ++task) {
      const AttentionHead& head = heads[task / panels];
      const auto start_of = [&](std::int64_t panel) {
        return std::min(vectors * panel / panels * tile.lanes, attention.queries);
      };
      attend_panel(context.vectors(), attention, head, head.mask.values ? &masks.at(head.mask.values) : nullptr,
                   shorts.empty() ? nullptr : shorts[task / panels / attention.group].head(),
                   {start_of(task % panels), start_of(task % panels + 1)}, std::span(aligned, 2 * size));
    }
  });
}

/// Each query attends to each chunk of keys by itself, and the chunks are then weighed against each other. So threads
/// can share even one head, and a chunk is in the L1 cache for all of its group's queries, and for its copy.
class RowAttention {
 public:
  RowAttention(Context& context, const Attention& attention, std::span<const AttentionHead> heads, std::int64_t keys)
      : context_(context),
        attention_(attention),
        heads_(heads),
        chunks_(divide_up(keys, kChunk)),
        stride_(round_up(attention.width + 2, 16)),
        parts_(reinterpret_cast<float*>(
            context.scratch(heads.size() * attention.queries * chunks_ * stride_ * sizeof(float)))) {}

  void run() const {
    const std::int64_t cost = (attention_.group * attention_.queries + 4) * (attention_.depth + attention_.width) * 8;
    context_.parallel_for(std::ssize(heads_) / attention_.group * chunks_, cost,
                          [&](std::int64_t begin, std::int64_t end) {
                            for (std::int64_t task = begin; task < end; ++task)
                              attend_chunk(task / chunks_ * attention_.group, task % chunks_);
                            context_.vectors().rows.end_streams();
                          });
    for (std::int64_t head = 0; head < std::ssize(heads_); ++head) {
      for (std::int64_t query = 0; query < attention_.queries; ++query) merge(head, query);
    }
  }

 private:
  static constexpr std::int64_t kChunk = QueryRow::kMostKeys;

  float* part_of(std::int64_t head, std::int64_t query, std::int64_t chunk) const {
    return parts_ + ((head * attention_.queries + query) * chunks_ + chunk) * stride_;
  }

  /// The keys and values of a head, from wherever that chunk of them lies.
  static std::pair<MatrixView, MatrixView> rows_of(const AttentionHead& head, std::int64_t chunk) {
    const bool is_past = (chunk + 1) * kChunk <= head.past;
    return {{is_past ? head.past_keys.from : head.key.values, head.key.row_stride},
            {is_past ? head.past_values.from : head.value.values, head.value.row_stride}};
  }

  static MatrixView from_row(const MatrixView& matrix, std::int64_t row) {
    return {matrix.values + row * matrix.row_stride, matrix.row_stride};
  }

  void attend_chunk(std::int64_t first_head, std::int64_t chunk) const {
    const KeyRange rows{chunk * kChunk, (chunk + 1) * kChunk};
    copy_past(context_, attention_, heads_[first_head], rows);
    const auto [keys, values] = rows_of(heads_[first_head], chunk);
    // The group's queries each fetch a part of the next chunk.
    const bool is_last = rows.end >= heads_[first_head].keys;
    const AttentionHead& next = heads_[(first_head + (is_last ? attention_.group : 0)) % heads_.size()];
    const auto [next_keys, next_values] = rows_of(next, is_last ? 0 : chunk + 1);
    const std::int64_t share = divide_up(kChunk, attention_.group * attention_.queries);
    std::int64_t ahead = is_last ? 0 : rows.end;
    for (std::int64_t index = first_head; index < first_head + attention_.group; ++index) {
      const AttentionHead& head = heads_[index];
      for (std::int64_t query = 0; query < attention_.queries;
           ++query, ahead = std::min(ahead + share, next.keys - 1)) {
        const KeyRange seen = within_window(attention_, head, query);
        const std::int64_t first = std::max(seen.first, rows.first), end = std::min(seen.end, rows.end);
        if (first >= end) continue;
        context_.vectors().attention.attend_row(
            {head.query.values + query * head.query.row_stride, attention_.depth, attention_.width,
             from_row(keys, first), from_row(values, first), static_cast<int>(end - first),
             head.mask.values ? head.mask.values + query * head.mask.row_stride + first : nullptr, attention_.scale,
             attention_.softcap, part_of(index, query, chunk), from_row(next_keys, ahead).values,
             from_row(next_values, ahead).values, static_cast<int>(share)});
      }
    }
  }

  void merge(std::int64_t head, std::int64_t query) const {
    const std::int64_t width = attention_.width;
    const KeyRange seen = within_window(attention_, heads_[head], query);
    const float *const first = part_of(head, query, seen.first / kChunk), *const end = part_of(
                                                                              head, query, divide_up(seen.end, kChunk));
    float peak = first[width], total = 0;
    for (const float* part = first; part != end; part += stride_) peak = std::max(peak, part[width]);
    float* const output = heads_[head].output + query * heads_[head].output_stride;
    std::fill_n(output, width, 0.0F);
    for (const float* part = first; part != end; part += stride_) {
      const float share = std::exp(part[width] - peak);
      total += share * part[width + 1];
      for (std::int64_t i = 0; i < width; ++i) output[i] += share * part[i];
    }
    const float factor = 1 / total;
    for (std::int64_t i = 0; i < width; ++i) output[i] *= factor;
    if (attention_.nan_as_zero && !(total > 0)) std::fill_n(output, width, 0.0F);
  }

  const Context& context_;
  const Attention& attention_;
  std::span<const AttentionHead> heads_;
  std::int64_t chunks_, stride_;
  float* parts_;
};

}  // namespace

void attend(Context& context, const Attention& attention, std::span<const AttentionHead> heads) {
  if (heads.empty()) return;
  const AttentionHead& head = heads[0];
  const std::int64_t keys = std::ranges::max(heads, {}, &AttentionHead::keys).keys;
  if (keys > INT32_MAX / 2) fail_unsupported("attention to {} keys is not supported", keys);
  ensure(attention.window == 0 || !head.mask.values, "a mask holds the window too");
  const bool has_rows =
      (head.key.column_stride == 1 || attention.depth == 1) && (head.value.column_stride == 1 || attention.width == 1);
  if (attention.queries <= kFewQueries && has_rows) return RowAttention(context, attention, heads, keys).run();
  attend_by_panels(context, attention, heads, keys);
}

}  // namespace qfuse::kernels
