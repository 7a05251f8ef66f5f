// MatMulNBits: float activations by weights of a few bits in blocks. The weights are dequantized once.
#include "core/convert.h"
#include "core/shape.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

class MatMulNBits {
 public:
  explicit MatMulNBits(Setup& setup)
      : depth_(setup.required<std::int64_t>("K")),
        columns_(setup.required<std::int64_t>("N")),
        bits_(setup.integer("bits", 4)),
        block_size_(setup.required<std::int64_t>("block_size")),
        filter_(setup.are_constant({kWeights, kScales, kZeroPoints, kBlockIndices})) {
    setup.ignore("accuracy_level");  // it allows less precision than float32, and never asks for more
    if (setup.flag("weight_prepacked")) fail_unsupported("weights that are prepacked for a GPU are not supported");
    if (bits_ != 2 && bits_ != 4 && bits_ != 8) fail_unsupported("expected weights of 2, 4 or 8 bits, found {}", bits_);
    if (element_count(Shape{depth_, columns_, block_size_}) == 0 || block_size_ % 8 != 0) {
      fail_input("K = {}, N = {} and block_size = {} describe no weight", depth_, columns_, block_size_);
    }
    blocks_ = divide_up(depth_, block_size_);
  }

  void operator()(Call& call) {
    const std::span<const float> input = call.floats(0);
    Shape shape = call.input(0).shape();
    if (shape.empty() || shape.back() != depth_)
      fail_input("expected an input whose last axis is {}, found the shape {}", depth_, shape_text(shape));
    shape.back() = columns_;
    const auto& filter = filter_.get([&] {
      return kernels::pack_filter(call.kernels().isa(), {.outputs = columns_, .inputs = depth_}, weights(call).data(),
                                  {depth_, 1, 0});
    });
    convolve(call.kernels(), {.batch = std::ssize(input) / depth_}, input.data(), filter,
             {bias_operand<float>(call, kBias, columns_)},
             call.output(ElementType::float32, shape).values<float>().data());
    call.resources().work.floating += std::ssize(input) * columns_;
  }

 private:
  static constexpr std::size_t kWeights = 1, kScales = 2, kZeroPoints = 3, kBlockIndices = 4, kBias = 5;

  /// An input with `length` elements for each column.
  template <class T>
  std::span<const T> per_column(const Tensor& tensor, std::string_view what, std::int64_t length) const {
    if (count_of(tensor) != columns_ * length)
      fail_input("expected {} of shape [{}, {}], found {}", what, columns_, length, shape_text(tensor.shape()));
    return tensor.values<T>();
  }

  float field(const std::uint8_t* packed, std::int64_t index) const {
    return static_cast<float>((packed[index * bits_ / 8] >> (index * bits_ % 8)) & ((1 << bits_) - 1));
  }

  /// [column][block]
  std::vector<float> zero_points(const Tensor* given) const {
    if (given && given->type() != ElementType::uint8) {
      const std::span<const float> values = per_column<float>(*given, "zero points", blocks_);
      return {values.begin(), values.end()};
    }
    std::vector<float> result(columns_ * blocks_, static_cast<float>(1 << (bits_ - 1)));
    if (!given) return result;
    const std::int64_t stride = divide_up(blocks_ * bits_, 8);
    const std::span<const std::uint8_t> packed = per_column<std::uint8_t>(*given, "packed zero points", stride);
    for (std::int64_t i = 0; i < std::ssize(result); ++i) result[i] = field(&packed[i / blocks_ * stride], i % blocks_);
    return result;
  }

  /// The block of each row of the weight.
  Shape block_indices(const Tensor* given) const {
    Shape indices = given ? to_vector<std::int64_t>(*given) : Shape(depth_);
    if (std::ssize(indices) < depth_) fail_input("expected {} values in g_idx, found {}", depth_, indices.size());
    for (std::int64_t row = 0; row < depth_; ++row) {
      if (!given) indices[row] = row / block_size_;
      if (indices[row] < 0 || indices[row] >= blocks_)
        fail_input("g_idx names block {}, but there are {}", indices[row], blocks_);
    }
    return indices;
  }

  /// [column][row]
  std::vector<float> weights(const Call& call) const {
    const std::int64_t stride = blocks_ * block_size_ * bits_ / 8;
    const auto packed = per_column<std::uint8_t>(call.input(kWeights), "packed weights", stride);
    const auto scales = per_column<float>(call.input(kScales), "scales", blocks_);
    const std::vector<float> zeros = zero_points(call.optional_input(kZeroPoints));
    const Shape block_of = block_indices(call.optional_input(kBlockIndices));
    std::vector<float> result(columns_ * depth_);
    for (std::int64_t column = 0; column < columns_; ++column) {
      for (std::int64_t row = 0; row < depth_; ++row) {
        const std::int64_t block = column * blocks_ + block_of[row];
        result[column * depth_ + row] = (field(&packed[column * stride], row) - zeros[block]) * scales[block];
      }
    }
    return result;
  }

  std::int64_t depth_, columns_, bits_, block_size_, blocks_;
  Derived<kernels::FloatFilter> filter_;
};

constexpr OpEntry kOps[] = {{"MatMulNBits", create<MatMulNBits>, ir::kMicrosoft}};

}  // namespace

std::span<const OpEntry> packed_weights_ops() { return kOps; }

}  // namespace qfuse::runtime
