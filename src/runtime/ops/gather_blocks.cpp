// GatherBlockQuantized: Gather from a table in blocks, of which only the gathered entries are dequantized.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// The integers in a tensor's bytes, from the low end of each byte up.
struct Fields {
  const std::byte* bytes;
  int bits;
  bool is_signed;

  int operator[](std::int64_t index) const {
    const int field = (std::to_integer<int>(bytes[index * bits / 8]) >> (index * bits % 8)) & ((1 << bits) - 1);
    return is_signed && field >= 1 << (bits - 1) ? field - (1 << bits) : field;
  }
};

/// The operands, checked against each other.
class Table {
 public:
  Table(const Call& call, std::int64_t given_axis, std::int64_t block_size, int bits)
      : shape_(call.input(0).shape()), block_size_(block_size) {
    const Tensor &data = call.input(0), &scales = call.input(2), *zero_points = call.optional_input(3);
    // In uint8 data, the fields of the last axis share bytes. Each row of its zero points starts a new byte.
    const bool in_bytes = data.type() == ElementType::uint8;
    if (!in_bytes && data.type() != ElementType::int4 && data.type() != ElementType::uint4)
      fail_element_type(data.type());
    if (!in_bytes && bits != 4) fail_input("expected bits = 4 for {} data, found {}", data.type(), bits);
    const std::size_t axis = resolve_axis(given_axis, shape_.size());
    const std::int64_t per_byte = in_bytes ? 8 / bits : 1;
    shape_.back() *= per_byte;
    length_ = shape_[axis];
    inner_ = element_count(shape_, axis + 1, shape_.size());
    blocks_ = length_ == 0 ? 0 : (length_ - 1) / block_size + 1;
    Shape expected = shape_;
    expected[axis] = blocks_;
    expect_shape("scales", scales, expected);
    scale_row_ = expected.back();
    expected.back() = divide_up(scale_row_, per_byte);
    zero_point_row_ = expected.back() * per_byte;
    if (zero_points) expect_shape("zero points", *zero_points, expected);
    expect_zero_point_type(zero_points, data.type());
    codes_ = {data.bytes(), bits, data.type() == ElementType::int4};
    zero_points_ = {zero_points ? zero_points->bytes() : nullptr, bits, codes_.is_signed};
    default_zero_point_ = in_bytes ? 1 << (bits - 1) : 0;
  }

  const Shape& shape() const { return shape_; }

  /// Dequantizes the elements from the row-major position `first` on.
  void read(std::int64_t first, std::span<float> output, std::span<const float> scales) const {
    for (std::int64_t done = 0; done < std::ssize(output);) {
      const std::int64_t position = first + done, line = position / inner_, index = line % length_;
      const std::int64_t block = (line / length_ * blocks_ + index / block_size_) * inner_ + position % inner_;
      const std::int64_t run =
          inner_ > 1 ? 1 : std::min({block_size_ - index % block_size_, length_ - index, std::ssize(output) - done});
      const int zero_point = zero_points_.bytes
                                 ? zero_points_[block / scale_row_ * zero_point_row_ + block % scale_row_]
                                 : default_zero_point_;
      for (std::int64_t i = 0; i < run; ++i)
        output[done++] = static_cast<float>(codes_[position + i] - zero_point) * scales[block];
    }
  }

 private:
  Shape shape_;
  std::int64_t block_size_, length_, inner_, blocks_, scale_row_, zero_point_row_;
  Fields codes_{}, zero_points_{};
  int default_zero_point_;
};

class GatherBlockQuantized {
 public:
  explicit GatherBlockQuantized(Setup& setup)
      : gather_axis_(setup.integer("gather_axis", 0)),
        quantize_axis_(setup.integer("quantize_axis", 1)),
        block_size_(setup.integer("block_size", 128)),
        bits_(setup.integer("bits", 4)),
        scales_(setup.keep({2})) {
    if (block_size_ < 1) fail_input("expected a positive block_size, found {}", block_size_);
    if (bits_ != 2 && bits_ != 4 && bits_ != 8) fail_unsupported("expected data of 2, 4 or 8 bits, found {}", bits_);
  }

  void operator()(Call& call) {
    const Table table(call, quantize_axis_, block_size_, static_cast<int>(bits_));
    const Tensor& scales = scales_.get([&] { return converted(call.input(2), ElementType::float32); });
    Shape shape = table.shape();
    const std::size_t axis = resolve_axis(gather_axis_, shape.size());
    const std::int64_t length = shape[axis], entry = element_count(shape, axis + 1, shape.size());
    const Shape &positions = call.input(1).shape(), indices = to_vector<std::int64_t>(call.input(1));
    shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)), positions.begin(), positions.end());
    Tensor result = call.temporary(ElementType::float32, shape);
    for (std::int64_t i = 0; i * entry < element_count(shape); ++i) {
      const std::span<float> output = result.values<float>().subspan(i * entry, entry);
      const std::int64_t index = indices[i % std::ssize(indices)], outer = i / std::ssize(indices);
      if (index < -length || index >= length) {
        std::ranges::fill(output, 0.0F);  // as the op is specified
      } else {
        table.read((outer * length + (index < 0 ? index + length : index)) * entry, output, scales.values<float>());
      }
    }
    call.set_output(converted(result, call.input(2).type()));
  }

 private:
  std::int64_t gather_axis_, quantize_axis_, block_size_, bits_;
  Derived<Tensor> scales_;
};

constexpr OpEntry kGatherBlocksOps[] = {{.op = "GatherBlockQuantized",
                                         .create = create<GatherBlockQuantized>,
                                         .domain = ir::kMicrosoft,
                                         .takes_half = true}};

}  // namespace

std::span<const OpEntry> gather_blocks_ops() { return kGatherBlocksOps; }

}  // namespace qfuse::runtime
