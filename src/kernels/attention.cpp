#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/shape.h"

namespace qfuse::kernels {
namespace {

constexpr std::int64_t kBlockRows = ScoreBlock::kMostRows, kSliceSteps = 72;

/// The right side of a product, as the float tile's panels, in memory that the caller owns.
class Panels {
 public:
  Panels(const VectorKernels& microkernels, std::int64_t depth, std::int64_t columns, float* storage)
      : microkernels_(microkernels),
        lanes_(microkernels.float_dense.lanes),
        width_(lanes_ * microkernels.float_dense.max_vectors),
        depth_(depth),
        columns_(columns),
        storage_(storage) {}

  static std::int64_t size(std::int64_t depth, std::int64_t columns) { return depth * round_up(columns, kSumsStride); }

  void pack(const MatrixView& matrix) {
    float* out = storage_;
    for (std::int64_t first = 0; first < columns_; first += width_) {
      const std::int64_t columns = std::min(width_, columns_ - first), padded = round_up(columns, lanes_);
      const float* from = matrix.values + first * matrix.column_stride;
      const std::int64_t done = matrix.row_stride == 1 ? turn(from, matrix.column_stride, columns, out, padded) : 0;
      for (std::int64_t step = 0; step < depth_; ++step, out += padded, from += matrix.row_stride) {
        if (matrix.column_stride == 1) {
          std::copy_n(from, columns, out);
        } else {
          for (std::int64_t column = done; column < columns; ++column)
            out[column] = from[column * matrix.column_stride];
        }
        std::fill(out + columns, out + padded, 0.0F);
      }
    }
  }

  /// It may overwrite `writable` columns of the output.
  void multiply(const float* left, std::int64_t left_stride, int count, float* output, std::int64_t output_stride,
                std::int64_t writable) const {
    static constexpr float kZeros[kSumsStride] = {};
    alignas(64) std::byte sums[kBlockRows * kSumsStride * 4];
    const std::byte* rows[kBlockRows];
    for (int row = 0; row < count; ++row) rows[row] = reinterpret_cast<const std::byte*>(left + row * left_stride);
    for (std::int64_t first = 0; first < columns_; first += width_) {
      const std::int64_t columns = std::min(width_, columns_ - first), vectors = divide_up(columns, lanes_);
      const TileOutput direct{.kind = TileOutput::Kind::clamped,
                              .values = reinterpret_cast<std::byte*>(output + first),
                              .stride = output_stride * 4,
                              .columns = static_cast<int>(std::min(vectors * lanes_, writable - first)),
                              .min = -INFINITY,
                              .max = INFINITY};
      const bool is_direct = microkernels_.float_dense.finishes;
      const std::int64_t slice = divide_up(depth_, divide_up(depth_, kSliceSteps));
      for (std::int64_t step = 0; step < depth_; step += slice) {
        const Span span{step * kStepBytes, static_cast<int>(std::min(slice, depth_ - step))};
        microkernels_.float_dense.multiply(
            {.rows = rows,
             .row_count = count,
             .spans = &span,
             .span_count = 1,
             .weights = reinterpret_cast<const std::byte*>(storage_ + first * depth_ + step * vectors * lanes_),
             .vectors = static_cast<int>(vectors),
             .initial = step == 0 ? reinterpret_cast<const std::byte*>(kZeros) : sums,
             .initial_stride = step == 0 ? 0 : kSumsStride * 4,
             .sums = sums,
             .output = is_direct && step + slice >= depth_ ? &direct : nullptr});
      }
      if (!is_direct)
        microkernels_.clamp_sums({sums, count, static_cast<int>(columns), direct.values, direct.stride}, -INFINITY,
                                 INFINITY);
    }
  }

 private:
  /// Packs columns that lie along the memory, four by four, and returns how many of them it did.
  std::int64_t turn(const float* from, std::int64_t stride, std::int64_t columns, float* out,
                    std::int64_t padded) const {
    using Four [[gnu::vector_size(16)]] = float;
    if (depth_ % 4 != 0) return 0;
    for (std::int64_t column = 0; column + 4 <= columns; column += 4) {
      for (std::int64_t step = 0; step < depth_; step += 4) {
        Four in[4];
        for (std::int64_t i = 0; i < 4; ++i) std::memcpy(&in[i], from + (column + i) * stride + step, sizeof(Four));
        const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
        const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
        const Four a = low(in[0], in[2]), b = low(in[1], in[3]), c = high(in[0], in[2]), d = high(in[1], in[3]);
        const Four turned[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
        for (std::int64_t i = 0; i < 4; ++i) std::memcpy(out + (step + i) * padded + column, &turned[i], sizeof(Four));
      }
    }
    return columns / 4 * 4;
  }

  const VectorKernels& microkernels_;
  std::int64_t lanes_, width_, depth_, columns_;
  float* storage_;
};

/// One thread's memory, and the head whose keys and values are packed in it.
class AttentionWorker {
 public:
  AttentionWorker(const VectorKernels& microkernels, const Attention& shape, float* storage)
      : microkernels_(microkernels),
        shape_(shape),
        keys_(microkernels, shape.depth, shape.keys, storage),
        values_(microkernels, shape.keys, shape.width, storage + Panels::size(shape.depth, shape.keys)),
        scores_(storage + size(shape) - kBlockRows * score_stride(shape)) {}

  static std::int64_t size(const Attention& shape) {
    return Panels::size(shape.depth, shape.keys) + Panels::size(shape.keys, shape.width) +
           kBlockRows * score_stride(shape);
  }

  void attend(const AttentionHead& head, std::int64_t first, int count) {
    if (std::exchange(packed_, &head) != &head) {
      keys_.pack(head.key);
      values_.pack(head.value);
    }
    const std::int64_t stride = score_stride(shape_);
    keys_.multiply(head.query.values + first * head.query.row_stride, head.query.row_stride, count, scores_, stride,
                   stride);
    const float* mask = head.mask.values ? head.mask.values + first * head.mask.row_stride : nullptr;
    microkernels_.rows.softmax_rows({scores_, stride, count, static_cast<std::size_t>(shape_.keys), shape_.scale, mask,
                                     head.mask.row_stride, shape_.nan_as_zero});
    values_.multiply(scores_, stride, count, head.output + first * head.output_stride, head.output_stride,
                     shape_.width);
  }

 private:
  /// Rows start on a cache line, and an odd number of lines apart, so that they share no cache set.
  static std::int64_t score_stride(const Attention& shape) { return (divide_up(shape.keys, 16) | 1) * 16; }

  const VectorKernels& microkernels_;
  const Attention& shape_;
  Panels keys_, values_;
  float* scores_;
  const AttentionHead* packed_ = nullptr;
};

}  // namespace

void attend(Context& context, const Attention& attention, std::span<const AttentionHead> heads) {
  const std::int64_t queries = attention.queries, blocks = divide_up(queries, kBlockRows);
  const std::int64_t tasks = std::ssize(heads) * blocks, workers = std::min<std::int64_t>(context.threads(), tasks);
  if (tasks == 0) return;
  const std::int64_t size = AttentionWorker::size(attention);
  auto* const storage = reinterpret_cast<float*>(context.scratch(workers * size * sizeof(float)));
  const std::int64_t task_cost = (queries / blocks / 16 + 1) * attention.keys * (attention.depth + attention.width);
  context.parallel_for(workers, tasks / workers * task_cost, [&](std::int64_t begin, std::int64_t end) {
    AttentionWorker worker(context.vectors(), attention, storage + begin * size);
    for (std::int64_t task = tasks * begin / workers; task < tasks * end / workers; ++task) {
      const std::int64_t block = task % blocks, first = queries * block / blocks;
      worker.attend(heads[task / blocks], first, static_cast<int>(queries * (block + 1) / blocks - first));
    }
  });
}

}  // namespace qfuse::kernels
