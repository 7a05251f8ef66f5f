// The private Attention: Softmax(query * key * scale + mask) * value, where all four broadcast as in MatMul and Add.
#include "kernels/attention.h"

#include "core/shape.h"
#include "core/strided.h"
#include "runtime/lowering.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"
#include "runtime/transformer_steps.h"

namespace qfuse::runtime {
namespace {

/// A stack of matrices, read in place.
struct Stack {
  const float* values;
  Shape shape, strides;

  /// As if `tensor` were transposed by `order`, unless that is empty.
  Stack(const Tensor& tensor, const Shape& order)
      : values(tensor.values<float>().data()), shape(tensor.shape()), strides(strides_of(shape)) {
    if (order.empty()) return;
    if (order.size() != shape.size())
      fail_input("perm {} does not fit the shape {}", shape_text(order), shape_text(shape));
    shape = permuted(shape, order);
    strides = permuted(strides, order);
  }

  std::int64_t rows() const { return shape.end()[-2]; }
  std::int64_t columns() const { return shape.back(); }

  /// The shape with another size of matrix.
  Shape resized(std::int64_t new_rows, std::int64_t new_columns) const {
    Shape result(shape.begin(), shape.end() - 2);
    result.insert(result.end(), {new_rows, new_columns});
    return result;
  }

  /// The offset of matrix `index` of a stack of the shape `whole`, to which this one is broadcast.
  std::int64_t offset(std::int64_t index, const Shape& whole) const {
    std::int64_t result = 0;
    for (std::int64_t axis = -3; axis >= -std::ssize(shape); index /= whole.end()[axis--])
      result += index % whole.end()[axis] * stride(axis);
    return result;
  }

  /// An axis of length 1 repeats.
  std::int64_t stride(std::int64_t axis) const {
    return -axis > std::ssize(shape) || shape.end()[axis] == 1 ? 0 : strides.end()[axis];
  }

  kernels::MatrixView matrix(std::int64_t index, const Shape& whole) const {
    return {values + offset(index, whole), stride(-2), stride(-1)};
  }
};

class Attention {
 public:
  explicit Attention(Setup& setup) : scale_(setup.real("scale", 1)), nan_as_zero_(setup.flag("nan_as_zero")) {
    for (std::size_t i = 0; i < orders_.size(); ++i) orders_[i] = setup.integers(kAttentionOrders[i]);
  }

  void operator()(Call& call) const {
    const Stack query = operand(call, 0), key = operand(call, 1), value = operand(call, 2);
    Shape scores = broadcast_shape(query.resized(query.rows(), 1), key.resized(1, key.columns()));
    if (call.optional_input(3)) scores = broadcast_shape(scores, call.input(3).shape());
    if (query.columns() != key.rows() || scores.back() != value.rows()) {
      fail_input("queries {}, keys {} and values {} do not fit each other", shape_text(query.shape),
                 shape_text(key.shape), shape_text(value.shape));
    }
    const kernels::Attention attention{scores.end()[-2], scores.back(), key.rows(),
                                       value.columns(),  scale_,        nan_as_zero_};
    scores.back() = 1;
    const Shape whole = broadcast_shape(scores, value.resized(1, value.columns()));
    const Shape order = orders_[3].empty() ? all_axes(whole.size()) : orders_[3];
    if (order.size() != whole.size())
      fail_input("perm {} does not fit the shape {}", shape_text(order), shape_text(whole));
    Tensor& output = call.output(ElementType::float32, permuted(whole, order));
    if (output.size() == 0 || attention.keys == 0) return void(std::ranges::fill(output.values<float>(), 0.0F));
    if (attention.depth == 0) fail_unsupported("attention with heads of size 0 is not supported");

    const Tensor full_mask = call.optional_input(3) ? with_whole_rows(call, call.input(3), attention.keys) : Tensor{};
    const std::optional<Stack> mask = call.optional_input(3) ? std::optional(Stack(full_mask, {})) : std::nullopt;
    const Stack result(output, inverse_permutation(order));
    std::vector<kernels::AttentionHead> heads(element_count(whole, 0, whole.size() - 2));
    for (std::int64_t i = 0; i < std::ssize(heads); ++i) {
      heads[i] = {query.matrix(i, whole),
                  key.matrix(i, whole),
                  value.matrix(i, whole),
                  mask ? mask->matrix(i, whole) : kernels::MatrixView{},
                  output.values<float>().data() + result.offset(i, whole),
                  result.stride(-2)};
    }
    attend(call.kernels(), attention, heads);
    call.resources().work.floating +=
        std::ssize(heads) * attention.queries * attention.keys * (attention.depth + attention.width);
  }

 private:
  Stack operand(const Call& call, std::size_t index) const {
    call.floats(index);
    if (call.input(index).rank() < 2)
      fail_input("expected matrices, found the shape {}", shape_text(call.input(index).shape()));
    return {call.input(index), orders_[index]};
  }

  static Tensor with_whole_rows(Call& call, const Tensor& mask, std::int64_t keys) {
    return expand(call, mask, broadcast_shape(mask.shape(), {keys}));
  }

  float scale_;
  bool nan_as_zero_;
  std::array<Shape, 4> orders_;
};

constexpr OpEntry kAttentionOps[] = {{"Attention", create<Attention>, kPrivate}};

}  // namespace

std::span<const OpEntry> attention_ops() { return kAttentionOps; }

}  // namespace qfuse::runtime
