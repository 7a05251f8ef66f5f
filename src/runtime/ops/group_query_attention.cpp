// ONNX Runtime's GroupQueryAttention. Its cache may be longer than what it holds, and then grows in place if the caller
// gives one buffer for past and present.
#include <cmath>

#include "core/shape.h"
#include "kernels/attention.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/rotary.h"
#include "runtime/registry.h"
#include "runtime/transformer_steps.h"

namespace qfuse::runtime {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Setup& setup)
      : heads_(setup.required<std::int64_t>("num_heads")),
        shared_(setup.required<std::int64_t>("kv_num_heads")),
        window_(setup.integer("local_window_size", -1)),
        scale_(setup.real("scale", 0)),
        softcap_(std::max(setup.real("softcap", 0), 0.0F)),
        rotates_(setup.flag("do_rotary")),
        is_interleaved_(setup.flag("rotary_interleaved")),
        allows_shorts_(setup.flag(kAllowsShorts)) {
    if (shared_ < 1 || heads_ < 1 || heads_ > INT32_MAX || heads_ % shared_ != 0)
      fail_input("kv_num_heads must divide num_heads");
    if (window_ == 0) fail_unsupported("a window of 0 is not supported");
    if (setup.integer("smooth_softmax", 0) == 1) fail_unsupported("smooth_softmax is not supported");
    for (std::size_t index = kInputs; index < setup.node().inputs().size(); ++index) {
      if (setup.node().input(index)) fail_unsupported("input {} is not supported", index);
    }
    if (!setup.flag("causal", true)) fail_unsupported("causal = 0 is not supported");
    for (const char* name : {"k_quant_type", "v_quant_type"}) setup.choice<int>(name, {"NONE"});
    setup.ignore("qk_norm_epsilon");  // for inputs that are refused above
    setup.ignore_switched_off();
  }

  void operator()(Call& call) const {
    const Tokens tokens = tokens_of(call);
    const auto [batch, length, size] = tokens.sizes;
    const Shape starts = starts_of(call, batch, length);
    const std::int64_t stored = stored_rows(call, batch, size), total = to_scalar<std::int64_t>(call.input(kTotal));
    const std::int64_t room = call.optional_input(kPastKey) ? std::max(stored, total) : length;
    for (const std::int64_t start : starts) {
      if (start < 0 || start > stored || start + length > room)
        fail_input("{} tokens cannot follow {} in a cache of {}, with a total of {}", length, start, stored, total);
    }
    Tensor caches[2];
    for (const std::size_t side : {0, 1}) {
      const Shape shape{batch, shared_, room, size};
      caches[side] = call.output_count() > 1 + side ? call.result(ElementType::float32, shape, 1 + side)
                                                    : call.temporary(ElementType::float32, shape);
    }
    const Tensor queries = append(call, tokens, starts, caches);
    float* const output = call.output(ElementType::float32, {batch, length, heads_ * size}).values<float>().data();

    const std::int64_t group = heads_ / shared_, query_stride = queries.shape()[2];
    std::vector<kernels::AttentionHead> heads(batch * heads_);
    for (std::int64_t i = 0; i < std::ssize(heads); ++i) {
      const std::int64_t row = i / heads_, start = starts[row], cache = i / group;
      kernels::AttentionHead& head = heads[i];
      head = {.query = {&queries.values<float>()[row * length * query_stride + i % heads_ * size], query_stride},
              .key = {caches[0].values<float>().data() + cache * room * size, size},
              .value = {caches[1].values<float>().data() + cache * room * size, size},
              .output = output + (row * length * heads_ + i % heads_) * size,
              .output_stride = heads_ * size,
              .keys = start + length,
              .first_place = start};
      for (const std::size_t side : {0, 1}) {
        const Tensor* past = call.optional_input(kPastKey + side);
        const kernels::PastRows rows{past ? past->values<float>().data() + cache * stored * size : nullptr,
                                     caches[side].values<float>().data() + cache * room * size};
        (side == 0 ? head.past_keys : head.past_values) = rows;
        if (rows.from == rows.to) continue;
        head.past = start;
        if (i % group == 0) std::fill(rows.to + head.keys * size, rows.to + room * size, 0.0F);
      }
      call.resources().work.floating += length * head.keys * 2 * size;
    }
    const float scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(size));
    attend(call.kernels(),
           {length, size, size, scale, false, group, softcap_, window_ < 0 ? kernels::kWholePast : window_,
            allows_shorts_},
           heads);
  }

 private:
  enum : std::size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPlaces,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kInputs
  };

  /// The new queries, keys and values, each with a row for every token of the batch.
  struct Tokens {
    std::array<std::int64_t, 3> sizes;  // the batch, the tokens of each text, and the size of a head
    kernels::MatrixView parts[3];
  };

  Tokens tokens_of(const Call& call) const {
    const float* const first = call.floats(kQuery).data();
    const Shape& shape = call.input(kQuery).shape();
    const bool is_packed = !call.optional_input(kKey);
    const std::int64_t count = is_packed ? heads_ + 2 * shared_ : heads_;
    if (shape.size() != 3 || element_count(shape) == 0 || shape[2] % count != 0)
      fail_input("expected tokens with {} heads, found the shape {}", count, shape_text(shape));
    const std::int64_t size = shape[2] / count;
    Tokens tokens{{shape[0], shape[1], size}, {{first, shape[2]}}};
    for (const std::size_t index : {kKey, kValue}) {
      if (!is_packed)
        expect_shape(index == kKey ? "keys" : "values", call.input(index), {shape[0], shape[1], shared_ * size});
      tokens.parts[index] = is_packed
                                ? kernels::MatrixView{first + (heads_ + (index == kKey ? 0 : shared_)) * size, shape[2]}
                                : kernels::MatrixView{call.floats(index).data(), shared_ * size};
    }
    return tokens;
  }

  /// Where each text's new tokens go. In a first prompt none has a past, and a shorter one is padded at its end.
  static Shape starts_of(const Call& call, std::int64_t batch, std::int64_t length) {
    const std::vector<std::int32_t> last_places = to_vector<std::int32_t>(call.input(kLastPlaces));
    if (std::ssize(last_places) != batch) fail_input("expected {} lengths, found {}", batch, last_places.size());
    Shape starts(batch);
    if (to_scalar<std::int64_t>(call.input(kTotal)) == length) return starts;
    std::ranges::transform(last_places, starts.begin(), [&](std::int64_t last) { return last + 1 - length; });
    return starts;
  }

  std::int64_t stored_rows(const Call& call, std::int64_t batch, std::int64_t size) const {
    if (!call.optional_input(kPastKey)) return 0;
    expect_least_rank(call.input(kPastKey).shape(), 4);
    const std::int64_t rows = call.input(kPastKey).shape()[2];
    for (const std::size_t index : {kPastKey, kPastValue})
      expect_shape("a past", call.input(index), {batch, shared_, rows, size});
    return rows;
  }

  /// Writes the new rows of the caches, and gives the queries as [batch, token, columns], rotated if need be.
  Tensor append(Call& call, const Tokens& tokens, const Shape& starts, std::span<Tensor, 2> caches) const {
    const std::int64_t batch = tokens.sizes[0], length = tokens.sizes[1], size = tokens.sizes[2];
    const std::int64_t room = caches[0].shape()[2];
    const auto angles = rotates_ ? std::optional(Angles(call, kCos, kSin, size, is_interleaved_)) : std::nullopt;
    Shape positions(batch * length);
    for (std::int64_t i = 0; i < batch * length; ++i) positions[i] = starts[i / length] + i % length;
    if (const Tensor* given = angles ? call.optional_input(kPositions) : nullptr) {
      expect_shape("positions", *given, {batch, length});
      positions = to_vector<std::int64_t>(*given);
    }
    for (std::size_t i = 0; angles && i < positions.size(); ++i) angles->expect(positions[i]);

    Tensor queries = angles ? call.temporary(ElementType::float32, {batch, length, heads_ * size}) : call.input(kQuery);
    float *const turned = queries.values<float>().data(), *const keys = caches[0].values<float>().data(),
                 *const values = caches[1].values<float>().data();
    call.kernels().parallel_for(batch * length, heads_ * size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const auto head_of = [&](std::size_t part, std::int64_t head) {
          return tokens.parts[part].values + i * tokens.parts[part].row_stride + head * size;
        };
        for (std::int64_t head = 0; angles && head < heads_; ++head)
          angles->rotate(head_of(kQuery, head), positions[i], turned + (i * heads_ + head) * size);
        for (std::int64_t head = 0; head < shared_; ++head) {
          const std::int64_t at = ((i / length * shared_ + head) * room + starts[i / length] + i % length) * size;
          angles ? angles->rotate(head_of(kKey, head), positions[i], keys + at)
                 : void(std::copy_n(head_of(kKey, head), size, keys + at));
          std::copy_n(head_of(kValue, head), size, values + at);
        }
      }
    });
    return queries;
  }

  std::int64_t heads_, shared_, window_;
  float scale_, softcap_;
  bool rotates_, is_interleaved_, allows_shorts_;
};

constexpr OpEntry kGroupQueryAttentionOps[] = {
    {.op = "GroupQueryAttention", .create = create<GroupQueryAttention>, .domain = ir::kMicrosoft, .max_outputs = 3}};

}  // namespace

std::span<const OpEntry> group_query_attention_ops() { return kGroupQueryAttentionOps; }

}  // namespace qfuse::runtime
