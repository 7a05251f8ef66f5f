// The private Attention: Softmax(query * key * scale + mask) * value, where all four broadcast as in MatMul and Add.
// Given a past, it joins the keys and values to that, and gives the results as its other outputs.
#include "kernels/attention.h"

#include "runtime/lowering.h"
#include "runtime/ops/matrix_stack.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"
#include "runtime/transformer_steps.h"

namespace qfuse::runtime {
namespace {

using namespace attention_input;

/// A cache of [..., token, size] that has its new rows, and room for its past before them.
struct GrowingCache {
  GrowingCache(Call& call, const Tensor& old, const Stack& fresh, std::size_t output) : past(old) {
    if (past.shape.size() != fresh.shape.size() || past.resized(0, past.columns()) != fresh.resized(0, fresh.columns()))
      fail_input("{} cannot be joined to the past {}", shape_text(fresh.shape), shape_text(past.shape));
    const std::int64_t size = past.columns();
    present = call.result(ElementType::float32, past.resized(past.rows() + fresh.rows(), size), output);
    for (std::int64_t head = 0; head < heads(); ++head) {
      const kernels::MatrixView from = fresh.matrix(head, fresh.shape);
      float* to = rows_of(head).to + past.rows() * size;
      for (std::int64_t row = 0; row < fresh.rows(); ++row, to += size)
        std::copy_n(from.values + row * from.row_stride, size, to);
    }
  }

  std::int64_t heads() const { return element_count(past.shape, 0, past.shape.size() - 2); }

  kernels::PastRows rows_of(std::int64_t head) {
    return {past.values + head * past.rows() * past.columns(),
            present.values<float>().data() + head * present.shape().end()[-2] * past.columns()};
  }

  void copy_past() {
    for (std::int64_t head = 0; head < heads(); ++head)
      std::copy_n(rows_of(head).from, past.rows() * past.columns(), rows_of(head).to);
  }

  Stack past;
  Tensor present;
};

class Attention {
 public:
  explicit Attention(Setup& setup)
      : scale_(setup.real("scale", 1)),
        nan_as_zero_(setup.flag("nan_as_zero")),
        allows_shorts_(setup.flag(kAllowsShorts)),
        repeats_(setup.integer(kRepeats, 1)) {
    for (std::size_t i = 0; i < orders_.size(); ++i) orders_[i] = setup.integers(kAttentionOrders[i]);
    if (repeats_ < 1) fail_input("{}: expected 1 or more, found {}", kRepeats, repeats_);
  }

  void operator()(Call& call) const {
    const Stack query = operand(call, kQuery);
    Stack key = operand(call, kKey), value = operand(call, kValue);
    std::vector<GrowingCache> caches;
    if (call.optional_input(kPastKey)) {
      key = Stack(caches.emplace_back(call, call.input(kPastKey), key, 1).present);
      value = Stack(caches.emplace_back(call, call.input(kPastValue), value, 2).present);
    }
    key.repeat_heads(repeats_);
    value.repeat_heads(repeats_);

    Shape scores = broadcast_shape(query.resized(query.rows(), 1), key.resized(1, key.rows()));
    if (call.optional_input(kMask)) scores = broadcast_shape(scores, call.input(kMask).shape());
    if (query.columns() != key.columns() || scores.back() != value.rows()) {
      fail_input("queries {}, keys {} and values {} do not fit each other", shape_text(query.shape),
                 shape_text(key.shape), shape_text(value.shape));
    }
    kernels::Attention attention{scores.end()[-2], key.columns(), value.columns(), scale_, nan_as_zero_};
    attention.allows_shorts = allows_shorts_;
    const std::int64_t keys = std::exchange(scores.back(), 1);
    const Shape whole = broadcast_shape(scores, value.resized(1, value.columns()));
    const Shape order = orders_[3].empty() ? all_axes(whole.size()) : orders_[3];
    if (order.size() != whole.size())
      fail_input("perm {} does not fit the shape {}", shape_text(order), shape_text(whole));
    Tensor& output = call.output(ElementType::float32, permuted(whole, order));

    const auto has_own_heads = [&](const Stack& stack) {
      return stack.resized(attention.queries, attention.width) == whole;
    };
    if (has_own_heads(key) && has_own_heads(value) && key.rows() == keys) attention.group = repeats_;
    if (!caches.empty() && (!has_own_heads(key) || !has_own_heads(value) || key.rows() != keys || output.size() == 0 ||
                            caches[0].past.rows() != caches[1].past.rows())) {
      std::ranges::for_each(std::exchange(caches, {}), &GrowingCache::copy_past);
    }
    if (output.size() == 0 || keys == 0) return void(std::ranges::fill(output.values<float>(), 0.0F));
    if (attention.depth == 0) fail_unsupported("attention with heads of size 0 is not supported");

    const Tensor full_mask = call.optional_input(kMask) ? with_whole_rows(call, call.input(kMask), keys) : Tensor{};
    const std::optional<Stack> mask = call.optional_input(kMask) ? std::optional(Stack(full_mask)) : std::nullopt;
    const Stack result(output, inverse_permutation(order));
    std::vector<kernels::AttentionHead> heads(element_count(whole, 0, whole.size() - 2));
    for (std::int64_t i = 0; i < std::ssize(heads); ++i) {
      heads[i] = {query.matrix(i, whole),
                  key.matrix(i, whole),
                  value.matrix(i, whole),
                  mask ? mask->matrix(i, whole) : kernels::MatrixView{},
                  output.values<float>().data() + result.offset(i, whole),
                  result.stride(-2),
                  keys};
      if (caches.empty()) continue;
      heads[i].past = caches[0].past.rows();
      heads[i].past_keys = caches[0].rows_of(i / repeats_);
      heads[i].past_values = caches[1].rows_of(i / repeats_);
    }
    attend(call.kernels(), attention, heads);
    call.resources().work.floating +=
        std::ssize(heads) * attention.queries * keys * (attention.depth + attention.width);
  }

 private:
  Stack operand(const Call& call, std::size_t index) const {
    call.floats(index);
    if (call.input(index).rank() < 2)
      fail_input("expected matrices, found the shape {}", shape_text(call.input(index).shape()));
    Stack stack(call.input(index), orders_[index]);
    if (index != kKey) return stack;
    std::swap(stack.shape.end()[-2], stack.shape.back());
    std::swap(stack.strides.end()[-2], stack.strides.back());
    return stack;
  }

  static Tensor with_whole_rows(Call& call, const Tensor& mask, std::int64_t keys) {
    return expand(call, mask, broadcast_shape(mask.shape(), {keys}));
  }

  float scale_;
  bool nan_as_zero_, allows_shorts_;
  std::int64_t repeats_;
  std::array<Shape, 4> orders_;
};

constexpr OpEntry kAttentionOps[] = {{"Attention", create<Attention>, kPrivate, 3}};

}  // namespace

std::span<const OpEntry> attention_ops() { return kAttentionOps; }

}  // namespace qfuse::runtime
