// Rotary embedding: ONNX Runtime's op, and the private RotateHalves for the form that PyTorch exports.
#include "runtime/ops/rotary.h"

#include "runtime/ops/matrix_stack.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

class RotaryEmbedding {
 public:
  explicit RotaryEmbedding(Setup& setup)
      : is_interleaved_(setup.flag("interleaved")),
        heads_(setup.integer("num_heads", 0)),
        is_partial_(setup.integer("rotary_embedding_dim", 0) > 0) {
    if (setup.real("scale", 1) != 1) fail_unsupported("a scale is not supported");
    if (setup.flag("is_packed_batching")) fail_unsupported("is_packed_batching is not supported");
    if (is_partial_ && heads_ < 1) fail_input("num_heads: expected 1 or more, found {}", heads_);
  }

  void operator()(Call& call) const {
    const std::span<const float> input = call.floats(0);
    const Shape &shape = call.input(0).shape(), positions = to_vector<std::int64_t>(call.input(1));
    if (shape.size() != 3 && shape.size() != 4) fail_input("expected 3 or 4 axes, found {}", shape_text(shape));
    expect_least_rank(call.input(2).shape(), 2);
    const bool are_heads = shape.size() == 4, has_all = call.input(1).rank() == 2;
    const std::int64_t length = shape[are_heads ? 2 : 1];
    const std::int64_t size = are_heads ? shape[3] : is_partial_ ? shape[2] / heads_ : 2 * call.input(2).shape()[1];
    if (size == 0 || shape.back() % size != 0) fail_input("{} has no heads of size {}", shape_text(shape), size);
    has_all ? expect_shape("positions", call.input(1), {shape[0], length}) : expect_scalar(call.input(1));
    const Angles angles(call, 2, 3, size, is_interleaved_);
    for (const std::int64_t position : positions) angles.expect(position);
    if (!has_all && length > 0) angles.expect(positions[0] + length - 1);

    float* const output = call.output_like(call.input(0)).values<float>().data();
    const std::int64_t heads = are_heads ? shape[1] : shape[2] / size;
    call.kernels().parallel_for(std::ssize(input) / size, size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t token = (are_heads ? i : i / heads) % length;
        const std::int64_t position = has_all ? positions[i / heads / length * length + token] : positions[0] + token;
        angles.rotate(&input[i * size], position, output + i * size);
      }
    });
  }

 private:
  bool is_interleaved_;
  std::int64_t heads_;
  bool is_partial_;
};

/// x * cos + Concat(-x[..., half:], x[..., :half]) * sin, where x is transposed by `perm` first.
Operator rotate_halves(Setup& setup) {
  return [given_half = setup.required<std::int64_t>("half"), order = setup.integers("perm")](Call& call) {
    const Stack input(call.input(0), order);
    expect_least_rank(input.shape, 2);
    const std::int64_t size = input.columns(), half = std::clamp<std::int64_t>(given_half, 0, size), rest = size - half;
    const Shape whole = broadcast_shape(broadcast_shape(input.shape, call.input(1).shape()), call.input(2).shape());
    if (whole.back() != size) fail_unsupported("heads of size 1 cannot be rotated");
    const auto with_whole_rows = [&](const Tensor& table) {
      return expand(call, table, broadcast_shape(table.shape(), {size}));
    };
    const Tensor tables[] = {with_whole_rows(call.input(1)), with_whole_rows(call.input(2))};
    const Stack cosines(tables[0]), sines(tables[1]);
    float* const output = call.output(ElementType::float32, whole).values<float>().data();
    const std::int64_t rows = whole.end()[-2], heads = element_count(whole, 0, whole.size() - 2);
    call.kernels().parallel_for(heads, rows * size / 2, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t head = begin; head < end; ++head) {
        const kernels::MatrixView from = input.matrix(head, whole), cos = cosines.matrix(head, whole),
                                  sin = sines.matrix(head, whole);
        for (std::int64_t row = 0; row < rows; ++row) {
          const float *x = from.values + row * from.row_stride, *c = cos.values + row * cos.row_stride,
                      *s = sin.values + row * sin.row_stride;
          float* __restrict const y = output + (head * rows + row) * size;
          for (std::int64_t i = 0; i < rest; ++i) y[i] = x[i] * c[i] - x[i + half] * s[i];
          for (std::int64_t i = rest; i < size; ++i) y[i] = x[i] * c[i] + x[i - rest] * s[i];
        }
      }
    });
  };
}

constexpr OpEntry kRotaryOps[] = {{"RotaryEmbedding", create<RotaryEmbedding>, ir::kMicrosoft},
                                  {"RotateHalves", rotate_halves, kPrivate}};

}  // namespace

Angles::Angles(const Call& call, std::size_t cosines, std::size_t sines, std::int64_t head_size, bool is_interleaved)
    : cosines_(call.floats(cosines).data()),
      sines_(call.floats(sines).data()),
      head_size_(head_size),
      is_interleaved_(is_interleaved) {
  const Shape& shape = call.input(cosines).shape();
  if (shape.size() != 2 || shape[1] > head_size / 2)
    fail_input("cosines of the shape {} do not suit heads of size {}", shape_text(shape), head_size);
  expect_shape("sines", call.input(sines), shape);
  positions_ = shape[0];
  pairs_ = shape[1];
}

void Angles::expect(std::int64_t position) const {
  if (position < 0 || position >= positions_)
    fail_input("position {} is not among the {} that the rotary tables have", position, positions_);
}

void Angles::rotate(const float* head, std::int64_t position, float* __restrict output) const {
  const float *cosines = cosines_ + position * pairs_, *sines = sines_ + position * pairs_;
  const auto turn = [&](std::int64_t step, std::int64_t second) {
    for (std::int64_t i = 0; i < pairs_; ++i) {
      const float a = head[i * step], b = head[i * step + second];
      output[i * step] = a * cosines[i] - b * sines[i];
      output[i * step + second] = b * cosines[i] + a * sines[i];
    }
  };
  is_interleaved_ ? turn(2, 1) : turn(1, pairs_);
  std::copy(head + 2 * pairs_, head + head_size_, output + 2 * pairs_);
}

std::span<const OpEntry> rotary_ops() { return kRotaryOps; }

}  // namespace qfuse::runtime
