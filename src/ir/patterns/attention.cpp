#include <cmath>

#include "ir/patterns.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

/// Takes the constant factors off `value` and into `scale`, and notes the values on the way in `passed`.
const Value* without_factors(const Value* value, float& scale, Values& passed) {
  for (const Node* node = value->producer(); node && (node->is("Mul") || node->is("Div")); node = value->producer()) {
    const std::size_t side = node->is("Mul") && node->input(0)->constant() ? 1 : 0;
    const std::optional<float> number = scalar_beside(*node->input(1 - side), *node->input(side));
    if (!number || !std::isnormal(*number)) break;
    scale = node->is("Mul") ? scale * *number : scale / *number;
    passed.push_back(std::exchange(value, node->input(side)));
  }
  return value;
}

/// Completes `match` from `value` back to the first MatMul.
std::optional<AttentionMatch> match_scores(const Value* value, AttentionMatch match) {
  const Node* node = value->producer();
  if (node && ((node->is("Add") && !match.mask) || (node->is("Where") && !match.selection))) {
    match.inner.push_back(value);
    const std::size_t first = node->is("Where") ? 1 : 0;
    for (const std::size_t side : {0, 1}) {
      const Value *scores = node->input(first + side), *other = node->input(first + 1 - side);
      if (node->is("Where") && !scalar_beside(*other, *scores)) continue;
      node->is("Where") ? void(match.selection = node) : void(match.mask = other);
      if (auto found = match_scores(scores, match)) return found;
    }
    return std::nullopt;
  }
  match.inner.push_back(without_factors(value, match.scale, match.inner));
  match.scores = match.inner.back()->produced_by("MatMul");
  if (!match.scores) return std::nullopt;
  Values passed;
  match.query = without_factors(match.scores->input(0), match.scale, passed);
  match.key = without_factors(match.scores->input(1), match.scale, passed);
  return match.query->constant() || match.key->constant() ? std::nullopt : std::optional(match);
}

/// x, if `value` is Where(IsNaN(x), 0, x).
const Value* guarded_in(const Value& value) {
  const Node* where = value.produced_by("Where");
  const Node* test = where ? where->input(0)->produced_by("IsNaN") : nullptr;
  if (!test || test->input(0) != where->input(2)) return nullptr;
  return scalar_beside(*where->input(1), *where->input(2)) == 0.0F ? where->input(2) : nullptr;
}

bool attends(const Node& node) {
  constexpr int kLongestWay = 4;
  if (!node.is("MatMul") || node.constant_input(1)) return node.is("Attention") || is_fused_attention(node);
  const Node* before = node.input(0)->producer();
  for (int step = 0; before && !before->is("Softmax") && step < kLongestWay; ++step) {
    const Value* input = before->input(before->is("Where") ? 2 : 0);
    before = input ? input->producer() : nullptr;
  }
  return before && before->is("Softmax");
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Node& last) {
  if (!last.is("MatMul") || last.constant_input(1)) return std::nullopt;
  AttentionMatch match{.value = last.input(1), .inner = {last.input(0)}};
  if (const Value* guarded = guarded_in(*last.input(0))) {
    match.nan_as_zero = true;
    match.inner.insert(match.inner.end(), {last.input(0)->producer()->input(0), guarded});
  }
  match.softmax = match.inner.back()->produced_by("Softmax");
  if (!match.softmax) return std::nullopt;
  const std::int64_t axis = match.softmax->integer("axis", -1);
  if (axis != -1 && match.softmax->input(0)->rank() != axis + 1) return std::nullopt;
  return match_scores(match.softmax->input(0), match);
}

bool is_fused_attention(const Node& node) {
  return is_any_of(node, {"Attention", "MultiHeadAttention", "GroupQueryAttention"}, kMicrosoft);
}

std::optional<std::int64_t> head_size_of(const Node& attention) {
  if (!is_fused_attention(attention) || attention.is("Attention", kMicrosoft)) return std::nullopt;
  const Value* query = attention.input(0);
  const auto width = query && query->type.shape && query->rank() == 3 ? query->type.shape->back().size : std::nullopt;
  // Without keys of its own, it finds them and the values after the queries.
  const std::int64_t heads =
      attention.integer("num_heads", 0) + (attention.input(1) ? 0 : 2 * attention.integer("kv_num_heads", 0));
  return width && heads > 0 && *width % heads == 0 ? std::optional(*width / heads) : std::nullopt;
}

bool has_attention(const Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) { found |= attends(node); });
  return found;
}

std::optional<CacheUse> match_cache(const Use& past) {
  // The op in any domain, the input of its past keys, which the values follow, and the axis.
  constexpr std::tuple<std::string_view, std::size_t, std::int64_t> kCaches[] = {
      {"GroupQueryAttention", 3, 2}, {"MultiHeadAttention", 6, 2}, {"Attention", 4, -2}};
  for (const auto& [op, keys, axis] : kCaches) {
    if (past.node->op() == op && (past.index == keys || past.index == keys + 1))
      return CacheUse{axis, past.node->output(1 + past.index - keys)};
  }
  return std::nullopt;
}

}  // namespace qfuse::ir
