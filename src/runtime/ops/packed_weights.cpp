// Float activations by weights of a few bits, which stay at their size: MatMulNBits, and the private
// JoinedMatMulNBits and BlockedMatMul.
#include "runtime/ops/packed_weights.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "core/narrow_types.h"
#include "core/shape.h"
#include "formats/blocked_weight.h"
#include "kernels/rounded.h"
#include "runtime/layer_steps.h"
#include "runtime/ops/chain.h"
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
  call.resources().work.floating += std::ssize(input) * columns;
}

enum NBitsInput : std::size_t { kWeights = 1, kScales, kZeroPoints, kBlockIndices, kBias, kNBitsInputs };

kernels::BlockedShape checked_shape(std::int64_t outputs, std::int64_t depth, std::int64_t block_size,
                                    std::int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) fail_unsupported("expected weights of 2, 4 or 8 bits, found {}", bits);
  if (element_count(Shape{depth, outputs, block_size}) == 0 || block_size % 8 != 0)
    fail_input("K = {}, N = {} and block_size = {} describe no weight", depth, outputs, block_size);
  return {outputs, depth, block_size, static_cast<int>(bits)};
}

/// The operands of one MatMulNBits, which follow `before` others among a node's inputs.
class NBitsWeights {
 public:
  NBitsWeights(Setup& setup, const kernels::BlockedShape& shape, std::size_t before, bool rounds)
      : shape_(shape),
        before_(before),
        rounded_(rounds ? keep_packed(setup) : nullptr),
        packed_(rounds ? nullptr : keep_packed(setup)),
        dequantized_(rounds ? nullptr : setup.keep({kWeights, kScales, kZeroPoints, kBlockIndices})) {}

  const kernels::BlockedShape& shape() const { return shape_; }
  std::span<const float> bias(const Call& call) const {
    return bias_operand<float>(call, before_ + kBias, shape_.outputs);
  }

  std::shared_ptr<const kernels::RoundedFilter> rounded(Call& call) {
    return pack(call, rounded_, kernels::pack_rounded);
  }

  void multiply_floats(Call& call) {
    const Shape result = product_shape(call.input(0), shape_.depth, shape_.outputs);
    if (!call.optional_input(kBlockIndices) && shape_.can_be_packed())
      return multiply_blocked(call, *pack(call, packed_, kernels::pack_blocked), kBias);
    const std::span<const float> input = call.floats(0);
    convolve(call.kernels(), {.batch = std::ssize(input) / shape_.depth}, input.data(),
             dequantized_.get([&] { return dequantize(call); }), {bias(call)},
             call.output(ElementType::float32, result).values<float>().data());
    call.resources().work.floating += std::ssize(input) * shape_.outputs;
  }

 private:
  std::shared_ptr<Kept> keep_packed(Setup& setup) const {
    const auto operands = {before_ + kWeights, before_ + kScales, before_ + kZeroPoints};
    return setup.keep(operands, operands);
  }

  /// An input with `length` elements for each column.
  template <class T>
  std::span<const T> per_column(const Tensor& tensor, std::string_view what, std::int64_t length) const {
    if (count_of(tensor) != shape_.outputs * length)
      fail_input("expected {} of shape [{}, {}], found {}", what, shape_.outputs, length, shape_text(tensor.shape()));
    return tensor.values<T>();
  }

  /// [column][field], from `count` fields per column that are padded to whole bytes.
  std::vector<std::uint8_t> unpack(const Tensor& tensor, std::string_view what, std::int64_t count) const {
    const auto packed = per_column<std::uint8_t>(tensor, what, divide_up(count * shape_.bits, 8));
    std::vector<std::uint8_t> fields(packed.size() * 8 / shape_.bits);
    formats::BlockedWeight::unpack(tensor.bytes(), shape_.bits, fields);
    return fields;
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
    const std::vector<std::uint8_t> fields = unpack(*given, "packed zero points", blocks);
    const std::int64_t stride = std::ssize(fields) / shape_.outputs;
    for (std::int64_t column = 0; column < shape_.outputs; ++column)
      std::copy_n(&fields[column * stride], blocks, &result[column * blocks]);
    return result;
  }

  std::int64_t padded_depth() const { return shape_.blocks() * shape_.block_size; }

  template <class Filter>
  std::shared_ptr<const Filter> pack(Call& call, Packed<Filter>& packed,
                                     Filter (*make)(const kernels::Isa&, const kernels::BlockedShape&,
                                                    const kernels::BlockedWeights&)) const {
    const Tensor &codes = call.input(before_ + kWeights), &scales = call.input(before_ + kScales);
    // Each block may have its zero point as a float too.
    return packed.get(call, codes.byte_size() + 2 * scales.byte_size(), count_of(call.input(0)) / shape_.depth, [&] {
      const std::int64_t column_bytes = padded_depth() * shape_.bits / 8;
      Filter filter =
          make(call.kernels().isa(), shape_,
               {.values = std::as_bytes(per_column<std::uint8_t>(codes, "packed weights", column_bytes)).data(),
                .strides = {column_bytes, 1, 0},
                .scales = per_column<float>(scales, "scales", shape_.blocks()).data(),
                .zero_points = zero_points(call.optional_input(before_ + kZeroPoints)).data(),
                .block_strides = {shape_.blocks(), 1, 0},
                .shares_bytes = true});
      release_pages(codes);
      release_pages(scales);
      return filter;
    });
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
    const std::vector<std::uint8_t> codes = unpack(call.input(kWeights), "packed weights", padded_depth());
    const auto scales = per_column<float>(call.input(kScales), "scales", blocks);
    const std::vector<float> zeros = zero_points(call.optional_input(kZeroPoints));
    const Shape block_of = block_indices(call.optional_input(kBlockIndices));
    std::vector<float> weights(shape_.outputs * depth);
    for (std::int64_t column = 0; column < shape_.outputs; ++column) {
      for (std::int64_t row = 0; row < depth; ++row) {
        const std::int64_t block = column * blocks + block_of[row];
        const auto code = static_cast<float>(codes[column * padded_depth() + row]);
        weights[column * depth + row] = (code - zeros[block]) * scales[block];
      }
    }
    return kernels::pack_filter(call.kernels().isa(), {.outputs = shape_.outputs, .inputs = depth}, weights.data(),
                                {depth, 1, 0});
  }

  kernels::BlockedShape shape_;
  std::size_t before_;
  Packed<kernels::RoundedFilter> rounded_;
  Packed<kernels::BlockedFilter> packed_;
  Derived<kernels::FloatFilter> dequantized_;
};

void multiply_rounded(Call& call, std::span<const kernels::RoundedLayer> layers) {
  const std::span<const float> input = call.floats(0);
  multiply(call.kernels(), std::ssize(input) / layers[0].filter->shape.depth, input.data(), layers);
  for (const kernels::RoundedLayer& layer : layers)
    call.resources().work.integer += std::ssize(input) * layer.filter->shape.outputs;
}

class MatMulNBits {
 public:
  explicit MatMulNBits(Setup& setup)
      : rounds_(rounds_input(setup.node())),
        chain_(setup),
        weights_(setup,
                 checked_shape(setup.required<std::int64_t>("N"), setup.required<std::int64_t>("K"),
                               setup.required<std::int64_t>("block_size"), setup.integer("bits", 4)),
                 0, rounds_) {
    setup.ignore("accuracy_level");
    if (setup.flag("weight_prepacked")) fail_unsupported("weights that are prepacked for a GPU are not supported");
    if (!rounds_ && !links_of(setup.node()).empty()) fail_input("its chain is malformed");
  }

  void operator()(Call& call) {
    if (!rounds_) return weights_.multiply_floats(call);
    const std::int64_t columns = weights_.shape().outputs;
    chain_.run(call, product_shape(call.input(0), weights_.shape().depth, columns),
               [&](std::span<const Link> links, std::byte* output) {
                 multiply_rounded(call,
                                  {{{weights_.rounded(call).get(), weights_.bias(call), links, output, columns}}});
               });
  }

 private:
  bool rounds_;
  ProductChain chain_;
  NBitsWeights weights_;
};

class JoinedMatMulNBits {
 public:
  explicit JoinedMatMulNBits(Setup& setup)
      : targets_(setup.integers("targets")), widths_(setup.node().outputs().size()) {
    const Shape columns = setup.integers("N"), block_sizes = setup.integers("block_size"),
                bits = setup.integers("bits");
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      parts_.emplace_back(setup, checked_shape(columns.at(i), setup.integer("K", 0), block_sizes.at(i), bits.at(i)),
                          i * kBias, /*rounds=*/true);
      offsets_.push_back(std::exchange(widths_.at(targets_[i]), widths_[targets_[i]] + columns[i]));
    }
  }

  void operator()(Call& call) {
    std::vector<std::shared_ptr<const kernels::RoundedFilter>> filters(parts_.size());
    std::vector<kernels::RoundedLayer> layers(parts_.size());
    std::byte* output = nullptr;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const std::int64_t width = widths_[targets_[i]], depth = parts_[i].shape().depth;
      if (offsets_[i] == 0)
        output = call.result(ElementType::float32, product_shape(call.input(0), depth, width), targets_[i]).bytes();
      filters[i] = parts_[i].rounded(call);
      layers[i] = {filters[i].get(), parts_[i].bias(call), {}, output + offsets_[i] * sizeof(float), width};
    }
    multiply_rounded(call, layers);
  }

 private:
  Shape targets_, offsets_;  // each part's output, and its first column there
  Shape widths_;
  std::vector<NBitsWeights> parts_;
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
                    zero_points.data(), scales.size() == 1 ? kernels::WeightStrides{} : strides(shape.blocks())});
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
                                         {"JoinedMatMulNBits", create<JoinedMatMulNBits>, kPrivate, SIZE_MAX},
                                         {"BlockedMatMul", blocked_matmul, kPrivate}};

}  // namespace

bool rounds_input(const ir::Node& node) {
  // The level that lets the input be rounded to 8 bits. The others ask for no more than float32.
  constexpr std::int64_t kInt8Level = 4;
  // ONNX Runtime rounds the input in these cases, so the error measured here is the error there.
  return node.is("MatMulNBits", ir::kMicrosoft) && node.integer("accuracy_level", 0) == kInt8Level &&
         node.integer("weight_prepacked", 0) == 0 &&
         kernels::allows_rounded_input({.block_size = node.integer("block_size", 0)}) && !node.input(kBlockIndices) &&
         (!node.input(kZeroPoints) || node.input(kZeroPoints)->type.element == ElementType::uint8);
}

ir::NodeSpec joined_products(std::span<const JoinedResult> results) {
  const ir::Node& first = *results[0].products[0];
  ir::NodeSpec spec{.op = "JoinedMatMulNBits", .inputs = {first.input(0)}, .domain = kPrivate, .name = first.name()};
  Shape targets, columns, block_sizes, bits;
  for (const auto& [value, products] : results) {
    for (const ir::Node* product : products) {
      for (std::size_t index = kWeights; index < kNBitsInputs; ++index) spec.inputs.push_back(product->input(index));
      targets.push_back(std::ssize(spec.outputs));
      columns.push_back(product->integer("N", 0));
      block_sizes.push_back(product->integer("block_size", 0));
      bits.push_back(product->integer("bits", 4));
    }
    spec.outputs.push_back(value);
  }
  spec.attributes = {
      {"K", first.integer("K", 0)}, {"targets", targets}, {"N", columns}, {"block_size", block_sizes}, {"bits", bits}};
  return spec;
}

std::span<const OpEntry> packed_weights_ops() { return kPackedWeightsOps; }

}  // namespace qfuse::runtime
