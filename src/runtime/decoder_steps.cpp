#include "runtime/decoder_steps.h"

#include "core/convert.h"
#include "core/shape.h"
#include "ir/queries.h"
#include "runtime/ops/packed_weights.h"
#include "runtime/size_steps.h"
#include "runtime/transformer_steps.h"

namespace qfuse::runtime {
namespace {

const ir::Node* own_source(const ir::Value* value, std::string_view op) {
  return value && value->sole_consumer() ? value->produced_by(op) : nullptr;
}

std::optional<std::int64_t> integer_input(const ir::Node& node, std::size_t index) {
  const std::vector<SizeSum> sizes = sizes_in(node.input(index));
  return sizes.size() == 1 && sizes[0].terms.empty() ? std::optional(sizes[0].constant) : std::nullopt;
}

bool is_last_axis(std::optional<std::int64_t> axis, const ir::Value& value) {
  const ir::Node* transpose = value.produced_by("Transpose");
  const std::size_t rank = value.rank().value_or(transpose ? transpose->attribute("perm", Shape{}).size() : 0);
  return axis == -1 || axis == static_cast<std::int64_t>(rank) - 1;
}

/// The start and end of a Slice along the last axis of `whole`.
std::optional<std::pair<std::int64_t, std::int64_t>> stretch_of_last_axis(const ir::Node* slice,
                                                                          const ir::Value* whole) {
  if (!slice || slice->input(0) != whole || !is_last_axis(integer_input(*slice, 3), *whole)) return std::nullopt;
  const auto start = integer_input(*slice, 1), end = integer_input(*slice, 2);
  if (!start || !end || (slice->input(4) && integer_input(*slice, 4) != 1)) return std::nullopt;
  return std::pair(*start, *end);
}

/// Where `turned` cuts x, if it is Concat(-x[cut:], x[:cut]).
std::optional<std::int64_t> cut_of(const ir::Value* turned, const ir::Value* x) {
  const ir::Node* concat = own_source(turned, "Concat");
  const ir::Node* negation = concat && concat->inputs().size() == 2 ? own_source(concat->input(0), "Neg") : nullptr;
  if (!negation || !is_last_axis(concat->integer("axis", 0), *x)) return std::nullopt;
  const auto second = stretch_of_last_axis(own_source(negation->input(0), "Slice"), x);
  const auto first = stretch_of_last_axis(own_source(concat->input(1), "Slice"), x);
  if (!first || !second || first->first != 0 || first->second != second->first || first->second < 0)
    return std::nullopt;
  return second->second >= INT32_MAX ? std::optional(first->second) : std::nullopt;
}

/// Whether Expand leaves that axis of the heads as it is.
bool keeps_length(const SizeSum& size, const ir::Value& heads, std::int64_t axis) {
  if (size == length_of(heads, axis) || size == SizeSum{1}) return true;
  const ir::Node* concat = heads.produced_by("Concat");
  const ir::Value& declared =
      concat && axis != 2 && length_of(heads, axis) == length_of(*concat->input(0), axis) ? *concat->input(0) : heads;
  return size.terms.empty() && declared.rank() == 4 && declared.type.shape &&
         (*declared.type.shape)[axis].size == size.constant;
}

struct RepeatedHeads {
  const ir::Value* heads = nullptr;
  std::int64_t times = 0;
};

/// [batch, head, token, size] -> Unsqueeze -> Expand -> Reshape to [batch, head * times, token, size].
RepeatedHeads repeated_heads(const ir::Value* value) {
  const ir::Node* reshape = value->produced_by("Reshape");
  const ir::Node* expand = reshape ? reshape->input(0)->produced_by("Expand") : nullptr;
  const ir::Node* unsqueeze = expand ? expand->input(0)->produced_by("Unsqueeze") : nullptr;
  if (!unsqueeze || integer_input(*unsqueeze, 1) != 2) return {};
  const ir::Value& heads = *unsqueeze->input(0);
  const std::vector<SizeSum> wide = sizes_in(expand->input(1)), merged = sizes_in(reshape->input(1));
  if (wide.size() != 5 || merged.size() != 4 || !wide[2].terms.empty() || wide[2].constant < 1) return {};
  for (const std::int64_t axis : {0, 1, 2, 3}) {
    if (!keeps_length(wide[axis < 2 ? axis : axis + 1], heads, axis)) return {};
    if (axis != 1 && (merged[axis] == SizeSum{1} || !keeps_length(merged[axis], heads, axis))) return {};
  }
  return {&heads, wide[2].constant};
}

/// Whether the keys and values both come as [batch, head, token, size].
bool takes_plain_heads(const ir::Node& attention) {
  return attention.is("Attention", kPrivate) && !attention.input(attention_input::kPastKey) &&
         attention.attribute(kAttentionOrders[attention_input::kKey], Shape{}) == Shape{0, 1, 3, 2} &&
         !attention.spec().attributes.contains(kAttentionOrders[attention_input::kValue]);
}

bool can_be_joined(const ir::Node& node) {
  return rounds_input(node) && node.output() &&
         std::all_of(node.inputs().begin() + 1, node.inputs().end(),
                     [](const ir::Value* input) { return !input || input->constant(); });
}

}  // namespace

ir::Outcome fuse_rotation(const ir::Node& add) {
  const ir::Node* plain = add.is("Add") ? own_source(add.input(0), "Mul") : nullptr;
  const ir::Node* turned = plain ? own_source(add.input(1), "Mul") : nullptr;
  const std::optional<std::int64_t> half = turned ? cut_of(turned->input(0), plain->input(0)) : std::nullopt;
  const auto is_float = [](const ir::Value* value) { return value->type.element == ElementType::float32; };
  if (!half || std::ranges::none_of(plain->inputs(), is_float)) return ir::no_match;
  const ir::Value* x = plain->input(0);
  const Shape order = absorbable_order(x->producer(), /*keeps_last_axis=*/true);
  if (x->rank().value_or(order.size()) < 2) return ir::no_match;
  return ir::replacement_node(
      {.op = "RotateHalves",
       .inputs = {order.empty() ? x : x->producer()->input(0), plain->input(1), turned->input(1)},
       .outputs = add.outputs(),
       .attributes = {{"half", *half}, {"perm", order}},
       .domain = kPrivate,
       .name = add.name()});
}

ir::Outcome choose_before_slicing(const ir::Node& where) {
  const ir::Node* slice = where.is("Where") ? own_source(where.input(0), "Slice") : nullptr;
  const auto is_number = [](const Tensor* tensor) { return tensor && tensor->size() == 1 && tensor->rank() <= 1; };
  if (!slice || !is_number(where.constant_input(1)) || !is_number(where.constant_input(2))) return ir::no_match;
  if (slice->constant_input(0)) return ir::no_match;  // which may be far larger than its slice
  ir::Patch patch;
  ir::NodeSpec whole = where.spec(), part = slice->spec();
  whole.inputs[0] = slice->input(0);
  part.inputs[0] = patch.compute(where.output()->name(), std::move(whole));
  part.outputs = where.outputs();
  patch.add(std::move(part));
  return patch;
}

ir::Outcome share_repeated_heads(const ir::Node& attention) {
  using namespace attention_input;
  if (!takes_plain_heads(attention) || attention.spec().attributes.contains(kRepeats)) return ir::no_match;
  const RepeatedHeads keys = repeated_heads(attention.input(kKey)), values = repeated_heads(attention.input(kValue));
  if (!keys.heads || keys.times != values.times) return ir::no_match;
  ir::NodeSpec spec = attention.spec();
  spec.inputs[kKey] = keys.heads;
  spec.inputs[kValue] = values.heads;
  spec.attributes[kRepeats] = keys.times;
  return ir::replacement_node(std::move(spec));
}

ir::Outcome append_in_attention(const ir::Node& attention) {
  using namespace attention_input;
  if (!takes_plain_heads(attention)) return ir::no_match;
  ir::NodeSpec spec = attention.spec();
  for (const std::size_t index : {kKey, kValue}) {
    const ir::Value* cache = attention.input(index);
    const ir::Node* concat = cache->uses().size() == 1 ? cache->produced_by("Concat") : nullptr;
    if (!concat || concat->inputs().size() != 2 || &concat->graph() != &attention.graph()) return ir::no_match;
    const bool has_four_axes = index == kKey || concat->input(0)->rank() == 4;
    if (!has_four_axes || (concat->integer("axis", 0) != 2 && concat->integer("axis", 0) != -2)) return ir::no_match;
    const ir::Value* fresh = concat->input(1);
    Shape order = absorbable_order(fresh->producer(), /*keeps_last_axis=*/true);
    spec.inputs[index] = order.size() == 4 ? fresh->producer()->input(0) : fresh;
    if (order.size() != 4) order = all_axes(4);
    if (index == kKey) std::swap(order[2], order[3]);
    spec.attributes[kAttentionOrders[index]] = order;
    spec.inputs.push_back(concat->input(0));
    spec.outputs.push_back(cache);
  }
  return ir::replacement_node(std::move(spec));
}

ir::Outcome join_products(const ir::Node& product) {
  constexpr std::size_t kMostReaders = 16;  // all of whose results are held at once
  if (!can_be_joined(product) || product.input(0)->uses().size() > kMostReaders) return ir::no_match;
  // The rule meets the first of them first.
  std::vector<const ir::Node*> waiting;
  for (const ir::Use& use : product.input(0)->uses()) {
    if (&use.node->graph() == &product.graph() && can_be_joined(*use.node) &&
        use.node->integer("K", 0) == product.integer("K", 0))
      waiting.push_back(use.node);
  }
  if (waiting.size() < 2) return ir::no_match;
  std::vector<JoinedResult> results;
  while (!waiting.empty()) {
    JoinedResult result{waiting[0]->output(), {waiting[0]}};
    const ir::Node* concat = result.value->sole_consumer();
    const auto is_part = [&](const ir::Value* part) {
      return part && part->sole_consumer() == concat && std::ranges::count(waiting, part->producer()) > 0;
    };
    if (concat && concat->is("Concat") && concat->integer("axis", 0) == -1 &&
        std::ranges::all_of(concat->inputs(), is_part)) {
      result = {concat->output()};
      std::ranges::transform(concat->inputs(), std::back_inserter(result.products), &ir::Value::producer);
    }
    for (const ir::Node* each : result.products) std::erase(waiting, each);
    results.push_back(std::move(result));
  }
  return ir::replacement_node(joined_products(results));
}

}  // namespace qfuse::runtime
