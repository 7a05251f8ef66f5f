// Float activations by weights of a few bits, which stay at their size: MatMulNBits, and the private BlockedMatMul.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "core/narrow_types.h"
#include "core/shape.h"
#include "kernels/blocked.h"
#include "runtime/layer_steps.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"
#include "runtime/weight_cache.h"

namespace qfuse::runtime {
namespace {

void multiply_blocked(Call& call, const kernels::BlockedFilter& filter, std::size_t bias) {
  const std::span<const float> input = call.floats(0);
  const std::int64_t depth = filter.shape.depth, columns = filter.shape.outputs;
  Tensor& output = call.output(ElementType::float32, product_shape(call.input(0), depth, columns));
  multiply(call.kernels(), std::ssize(input) / depth, input.data(), filter, bias_operand<float>(call, bias, columns),
           output.values<float>().data());
  Work& work = call.resources().work;
  (filter.integer_input ? work.integer : work.floating) += std::ssize(input) * columns;
}

/// One byte for each field of `bits` bits, from the low end of a byte up.
template <int Bits>
std::vector<std::byte> fields_of(std::span<const std::uint8_t> packed) {
  constexpr std::size_t kPerByte = 8 / Bits;
  std::vector<std::byte> fields(packed.size() * kPerByte);
  std::byte* out = fields.data();
  for (const std::uint8_t byte : packed) {
    for (std::size_t i = 0; i < kPerByte; ++i)
      *out++ = static_cast<std::byte>((byte >> (i * Bits)) & ((1 << Bits) - 1));
  }
  return fields;
}

class MatMulNBits {
 public:
  explicit MatMulNBits(Setup& setup)
      : shape_{setup.required<std::int64_t>("N"), setup.required<std::int64_t>("K"),
               setup.required<std::int64_t>("block_size"), read_bits(setup)},
        allows_bytes_(setup.integer("accuracy_level", 0) == kInt8Level),
        packed_(setup.keep({kWeights, kScales, kZeroPoints}, {kWeights, kScales, kZeroPoints})),
        dequantized_(setup.keep({kWeights, kScales, kZeroPoints, kBlockIndices})) {
    if (setup.flag("weight_prepacked")) fail_unsupported("weights that are prepacked for a GPU are not supported");
    if (element_count(Shape{shape_.depth, shape_.outputs, shape_.block_size}) == 0 || shape_.block_size % 8 != 0) {
      fail_input("K = {}, N = {} and block_size = {} describe no weight", shape_.depth, shape_.outputs,
                 shape_.block_size);
    }
  }

  void operator()(Call& call) {
    const Shape result = product_shape(call.input(0), shape_.depth, shape_.outputs);
    const std::span<const float> input = call.floats(0);
    if (!call.optional_input(kBlockIndices) && shape_.can_be_packed()) {
      // Each block has its zero point as a float too.
      const std::size_t bytes = call.input(kWeights).byte_size() + 2 * call.input(kScales).byte_size();
      const auto filter = packed_.get(call, bytes, std::ssize(input) / shape_.depth, [&] { return pack(call); });
      return multiply_blocked(call, *filter, kBias);
    }
    convolve(call.kernels(), {.batch = std::ssize(input) / shape_.depth}, input.data(),
             dequantized_.get([&] { return dequantize(call); }), {bias_operand<float>(call, kBias, shape_.outputs)},
             call.output(ElementType::float32, result).values<float>().data());
    call.resources().work.floating += std::ssize(input) * shape_.outputs;
  }

 private:
  static constexpr std::size_t kWeights = 1, kScales = 2, kZeroPoints = 3, kBlockIndices = 4, kBias = 5;

  /// The accuracy_level that lets the input be rounded to 8 bits. The others ask for no more than float32.
  static constexpr std::int64_t kInt8Level = 4;

  static int read_bits(Setup& setup) {
    const std::int64_t bits = setup.integer("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) fail_unsupported("expected weights of 2, 4 or 8 bits, found {}", bits);
    return static_cast<int>(bits);
  }

  /// An input with `length` elements for each column.
  template <class T>
  std::span<const T> per_column(const Tensor& tensor, std::string_view what, std::int64_t length) const {
    if (count_of(tensor) != shape_.outputs * length)
      fail_input("expected {} of shape [{}, {}], found {}", what, shape_.outputs, length, shape_text(tensor.shape()));
    return tensor.values<T>();
  }

  /// [column][field], from `count` fields per column that are padded to whole bytes.
  std::vector<std::byte> unpack(const Tensor& tensor, std::string_view what, std::int64_t count) const {
    const auto packed = per_column<std::uint8_t>(tensor, what, divide_up(count * shape_.bits, 8));
    return shape_.bits == 2 ? fields_of<2>(packed) : shape_.bits == 4 ? fields_of<4>(packed) : fields_of<8>(packed);
  }

  /// [column][block]
  std::vector<float> zero_points(const Tensor* given) const {
    const std::int64_t blocks = shape_.blocks();
    if (given && given->type() != ElementType::uint8) {
      const std::span<const float> values = per_column<float>(*given, "zero points", blocks);
      return {values.begin(), values.end()};
    }
    std::vector<float> result(shape_.outputs * blocks, static_cast<float>(1 << (shape_.bits - 1)));
    if (!given) return result;
    const std::vector<std::byte> fields = unpack(*given, "packed zero points", blocks);
    const std::int64_t stride = std::ssize(fields) / shape_.outputs;
    for (std::int64_t column = 0; column < shape_.outputs; ++column)
      std::transform(&fields[column * stride], &fields[column * stride] + blocks, &result[column * blocks],
                     std::to_integer<std::uint8_t>);
    return result;
  }

  std::int64_t padded_depth() const { return shape_.blocks() * shape_.block_size; }

  kernels::BlockedFilter pack(Call& call) const {
    const std::int64_t column_bytes = padded_depth() * shape_.bits / 8;
    const auto codes = std::as_bytes(per_column<std::uint8_t>(call.input(kWeights), "packed weights", column_bytes));
    const auto scales = per_column<float>(call.input(kScales), "scales", shape_.blocks());
    const Tensor* given = call.optional_input(kZeroPoints);
    // ONNX Runtime rounds the input in these cases, so the error measured here is the error there.
    const bool integer_input =
        allows_bytes_ && shape_.allows_integer_input() && (!given || given->type() == ElementType::uint8);
    kernels::BlockedFilter filter = pack_blocked(call.kernels().isa(), shape_,
                                                 {.values = codes.data(),
                                                  .strides = {column_bytes, 1, 0},
                                                  .scales = scales.data(),
                                                  .zero_points = zero_points(given).data(),
                                                  .block_strides = {shape_.blocks(), 1, 0},
                                                  .shares_bytes = true},
                                                 integer_input);
    for (const std::size_t operand : {kWeights, kScales}) release_pages(call.input(operand));
    return filter;
  }

  /// The block of each row of the weight.
  Shape block_indices(const Tensor* given) const {
    Shape indices = given ? to_vector<std::int64_t>(*given) : Shape(shape_.depth);
    if (std::ssize(indices) < shape_.depth)
      fail_input("expected {} values in g_idx, found {}", shape_.depth, indices.size());
    for (std::int64_t row = 0; row < shape_.depth; ++row) {
      if (!given) indices[row] = row / shape_.block_size;
      if (indices[row] < 0 || indices[row] >= shape_.blocks())
        fail_input("g_idx names block {}, but there are {}", indices[row], shape_.blocks());
    }
    return indices;
  }

  /// For blocks whose rows are not adjacent.
  kernels::FloatFilter dequantize(Call& call) const {
    const std::int64_t depth = shape_.depth, blocks = shape_.blocks();
    const std::vector<std::byte> codes = unpack(call.input(kWeights), "packed weights", padded_depth());
    const auto scales = per_column<float>(call.input(kScales), "scales", blocks);
    const std::vector<float> zeros = zero_points(call.optional_input(kZeroPoints));
    const Shape block_of = block_indices(call.optional_input(kBlockIndices));
    std::vector<float> weights(shape_.outputs * depth);
    for (std::int64_t column = 0; column < shape_.outputs; ++column) {
      for (std::int64_t row = 0; row < depth; ++row) {
        const std::int64_t block = column * blocks + block_of[row];
        const auto code = static_cast<float>(std::to_integer<int>(codes[column * padded_depth() + row]));
        weights[column * depth + row] = (code - zeros[block]) * scales[block];
      }
    }
    return kernels::pack_filter(call.kernels().isa(), {.outputs = shape_.outputs, .inputs = depth}, weights.data(),
                                {depth, 1, 0});
  }

  kernels::BlockedShape shape_;
  bool allows_bytes_;
  Packed<kernels::BlockedFilter> packed_;
  Derived<kernels::FloatFilter> dequantized_;
};

/// keep_weights_packed() has checked the operands, which are constant.
kernels::BlockedFilter pack_dequantize_operands(Call& call, std::int64_t block_size, bool transposed) {
  const Tensor &stored = call.input(blocked::kWeights), weights = widened(stored);
  const std::int64_t depth = stored.shape()[transposed ? 1 : 0], outputs = stored.shape()[transposed ? 0 : 1];
  const kernels::BlockedShape shape{outputs, depth, block_size, bits_of(stored.type())};
  const std::span<const float> scales = call.floats(blocked::kScales);
  const Tensor* given = call.optional_input(blocked::kZeroPoints);
  const std::vector<float> zero_points = given ? to_vector<float>(*given) : std::vector(scales.size(), 0.0F);
  const auto strides = [&](std::int64_t steps) {
    return transposed ? kernels::WeightStrides{steps, 1, 0} : kernels::WeightStrides{1, outputs, 0};
  };
  kernels::BlockedFilter filter =
      pack_blocked(call.kernels().isa(), shape,
                   {weights.bytes(), weights.type() == ElementType::int8, strides(depth), scales.data(),
                    zero_points.data(), scales.size() == 1 ? kernels::WeightStrides{} : strides(shape.blocks())},
                   /*integer_input=*/false);
  release_pages(stored);
  return filter;
}

Operator blocked_matmul(Setup& setup) {
  return [block_size = setup.required<std::int64_t>("block_size"), transposed = setup.flag("transB"),
          filter = Derived<kernels::BlockedFilter>(
              setup.keep({blocked::kWeights, blocked::kScales, blocked::kZeroPoints},
                         {blocked::kWeights, blocked::kScales, blocked::kZeroPoints}))](Call& call) mutable {
    multiply_blocked(call, filter.get([&] { return pack_dequantize_operands(call, block_size, transposed); }),
                     blocked::kBias);
  };
}

constexpr OpEntry kPackedWeightsOps[] = {{"MatMulNBits", create<MatMulNBits>, ir::kMicrosoft},
                                         {"BlockedMatMul", blocked_matmul, kPrivate}};

}  // namespace

std::span<const OpEntry> packed_weights_ops() { return kPackedWeightsOps; }

}  // namespace qfuse::runtime
