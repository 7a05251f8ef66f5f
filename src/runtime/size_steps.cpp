#include "runtime/size_steps.h"

#include "core/convert.h"
#include "core/shape.h"
#include "ir/queries.h"
#include "runtime/operator.h"

namespace qfuse::runtime {
namespace {

using SizeList = std::vector<SizeSum>;

constexpr std::size_t kMostSizes = 16, kMostTerms = 8;

bool is_scalar(const ir::Value& value) {
  return value.constant() ? value.constant()->rank() == 0 : value.producer()->integer("scalar", 0) != 0;
}

std::optional<std::int64_t> sole_number(const SizeList& sizes) {
  return sizes.size() == 1 && sizes[0].terms.empty() ? std::optional(sizes[0].constant) : std::nullopt;
}

/// So that no sum or product of two overflows.
bool is_moderate(const SizeSum& size) {
  const auto fits = [](std::int64_t number) { return number > INT32_MIN && number < INT32_MAX; };
  return fits(size.constant) && size.terms.size() <= kMostTerms &&
         std::ranges::all_of(size.terms, fits, &SizeSum::Term::factor);
}

SizeSum sum_of(SizeSum left, const SizeSum& right) {
  left.constant += right.constant;
  left.terms.insert(left.terms.end(), right.terms.begin(), right.terms.end());
  return left;
}

SizeSum multiple_of(SizeSum size, std::int64_t factor) {
  size.constant *= factor;
  for (SizeSum::Term& term : size.terms) term.factor *= factor;
  return size;
}

/// Empty if it depends on the lengths.
std::optional<bool> are_equal(const SizeSum& size, const SizeSum& number) {
  if (!number.terms.empty()) return std::nullopt;
  if (size.terms.empty()) return size.constant == number.constant;
  const bool only_grows = std::ranges::all_of(size.terms, [](const SizeSum::Term& term) { return term.factor >= 0; });
  return only_grows && size.constant > number.constant ? std::optional(false) : std::nullopt;
}

ir::Outcome fold_comparison(const ir::Node& equal) {
  const SizeList left = sizes_in(equal.input(0)), right = sizes_in(equal.input(1));
  if (left.empty() || left.size() != right.size() || is_scalar(*equal.input(0))) return ir::no_match;
  Tensor results(ElementType::boolean, {std::ssize(left)});
  for (std::size_t i = 0; i < left.size(); ++i) {
    const std::optional<bool> same = are_equal(left[i], right[i]);
    if (!same) return ir::no_match;
    results.values<bool>()[i] = *same;
  }
  ir::Patch patch;
  patch.make_constant(*equal.output(), results);
  return patch;
}

struct NodeSizes {
  SizeList sizes;  // empty if they are not known
  bool is_scalar = false;
};

NodeSizes from_shape(const ir::Node& shape) {
  const ir::Value& value = *shape.input(0);
  if (!gives_whole_shape(shape)) return {};
  if (const SizeList sizes = sizes_in(&value); !sizes.empty())
    return {is_scalar(value) ? SizeList{} : SizeList{{std::ssize(sizes)}}};
  SizeList sizes;
  for (std::size_t axis = 0; axis < value.rank().value_or(0); ++axis)
    sizes.push_back(length_of(value, static_cast<std::int64_t>(axis)));
  return {sizes};
}

NodeSizes from_gather(const ir::Node& gather) {
  const SizeList from = sizes_in(gather.input(0));
  // Of a value whose rank is not known.
  const ir::Node* shape = gather.input(0)->produced_by("Shape");
  const bool reads_shape = shape && gives_whole_shape(*shape);
  if (gather.integer("axis", 0) != 0 || (!reads_shape && (from.empty() || is_scalar(*gather.input(0))))) return {};
  SizeList sizes;
  for (const SizeSum& each : sizes_in(gather.input(1))) {
    const std::int64_t index = each.constant, count = reads_shape ? kMostSizes : from.size();
    if (!each.terms.empty() || index < -count || index >= count) return {};
    sizes.push_back(reads_shape ? length_of(*shape->input(0), index) : from[(index + count) % count]);
  }
  return {sizes, !sizes.empty() && is_scalar(*gather.input(1))};
}

NodeSizes from_where(const ir::Node& where) {
  const Tensor* condition = where.constant_input(0);
  const SizeList chosen = sizes_in(where.input(1));
  SizeList sizes = sizes_in(where.input(2));
  if (!condition || condition->type() != ElementType::boolean || condition->shape() != Shape{std::ssize(sizes)} ||
      chosen.size() != sizes.size())
    return {};
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = condition->values<bool>()[i] ? chosen[i] : sizes[i];
  return {sizes};
}

NodeSizes from_concat(const ir::Node& concat) {
  SizeList sizes;
  for (const ir::Value* input : concat.inputs()) {
    const SizeList part = sizes_in(input);
    if (part.empty() || is_scalar(*input) || sizes.size() > kMostSizes) return {};
    sizes.insert(sizes.end(), part.begin(), part.end());
  }
  return {concat.integer("axis", 1) == 0 || concat.integer("axis", 1) == -1 ? sizes : SizeList{}};
}

NodeSizes sizes_from(const ir::Node& node) {
  if (!node.domain().empty() || !node.input(0)) return {};
  if (node.is("Shape")) return from_shape(node);
  if (node.is("Gather")) return from_gather(node);
  if (node.is("Where")) return from_where(node);
  if (node.is("Concat")) return from_concat(node);
  const SizeList left = sizes_in(node.input(0));
  if (left.empty()) return {};
  const SizeList right = sizes_in(node.input(1));
  const bool from_scalar = is_scalar(*node.input(0));
  if (node.is("Cast") && static_cast<ElementType>(node.integer("to", 0)) == ElementType::int64)
    return {left, from_scalar};
  if (node.is("Unsqueeze") && from_scalar && sole_number(right) == 0) return {left};
  if (node.is("Reshape") && sole_number(right) == -1) return {left};
  if (left.size() != 1 || right.size() != 1 || !is_moderate(left[0]) || !is_moderate(right[0])) return {};
  const bool gives_scalar = from_scalar && is_scalar(*node.input(1));
  if (node.is("Add")) return {{sum_of(left[0], right[0])}, gives_scalar};
  if (node.is("Mul") && right[0].terms.empty()) return {{multiple_of(left[0], right[0].constant)}, gives_scalar};
  return {};
}

/// Empty unless it joins a past, which no node computes, to one other tensor.
std::optional<SizeSum> length_of_cache(const ir::Node& concat, std::int64_t axis) {
  const ir::Value* past = concat.input(0);
  if (concat.inputs().size() != 2 || !past || !concat.input(1) || past->producer() || !past->rank())
    return std::nullopt;
  const auto rank = static_cast<std::int64_t>(past->rank().value_or(0));
  const std::int64_t joined = concat.integer("axis", 0);
  if (axis < 0 || axis >= rank) return std::nullopt;
  const SizeSum own = length_of(*past, axis);
  return axis == joined || axis == joined + rank ? sum_of(own, length_of(*concat.input(1), axis)) : own;
}

/// What makes two nodes give the same result. Short constants count by their bytes.
std::optional<std::string> signature_of(const ir::Node& node) {
  const bool may_repeat = node.is("Sizes", kPrivate) || ir::is_any_of(node, {"Unsqueeze", "Where", "Slice", "Range"});
  if (!may_repeat || !node.output() || node.output()->is_graph_output()) return std::nullopt;
  std::string signature = node.op();
  for (const char* name : {"constants", "terms"}) signature += shape_text(node.attribute(name, Shape{}));
  signature += text("{}", node.integer("scalar", 0));
  for (const ir::Value* input : node.inputs()) {
    const Tensor* constant = input ? input->constant() : nullptr;
    if (constant && constant->size() <= kMostSizes) {
      signature += text(" {}{}", constant->type(), shape_text(constant->shape()));
      signature.append(reinterpret_cast<const char*>(constant->bytes()), constant->byte_size());
    } else {
      signature += text(" {}", reinterpret_cast<std::uintptr_t>(input));
    }
  }
  return signature;
}

}  // namespace

bool gives_whole_shape(const ir::Node& node) {
  return node.is("Shape") && node.integer("start", 0) == 0 && !node.spec().attributes.contains("end");
}

SizeSum length_of(const ir::Value& value, std::int64_t axis) {
  // Looking through these nodes leaves them without a reader, so that they can be fused away.
  const ir::Node *transpose = value.produced_by("Transpose"), *reshape = value.produced_by("Reshape");
  const Shape order = transpose ? transpose->attribute("perm", Shape{}) : Shape{};
  const SizeList target = reshape ? sizes_in(reshape->input(1)) : SizeList{};
  if (axis >= 0 && axis < std::ssize(order) && !transpose->input(0)->produced_by("Transpose"))
    return length_of(*transpose->input(0), order[axis]);
  if (axis >= 0 && axis < std::ssize(target) && target[axis].terms.empty() && target[axis].constant > 0)
    return target[axis];
  const ir::Node* concat = value.is_graph_output() ? value.produced_by("Concat") : nullptr;
  const std::optional<SizeSum> joined = concat ? length_of_cache(*concat, axis) : std::nullopt;
  return joined.value_or(SizeSum{0, {{&value, axis}}});
}

SizeList sizes_in(const ir::Value* value) {
  SizeList sizes;
  if (const Tensor* constant = value ? value->constant() : nullptr) {
    if (constant->type() != ElementType::int64 || constant->rank() > 1 || constant->size() > kMostSizes) return {};
    for (const std::int64_t number : constant->values<std::int64_t>()) sizes.push_back({number});
  } else if (const ir::Node* node = value ? value->produced_by("Sizes", kPrivate) : nullptr) {
    for (const std::int64_t number : node->attribute("constants", Shape{})) sizes.push_back({number});
    const Shape terms = node->attribute("terms", Shape{});
    for (std::size_t i = 0; i < node->inputs().size(); ++i)
      sizes[terms[3 * i]].terms.push_back({node->input(i), terms[3 * i + 1], terms[3 * i + 2]});
  }
  return sizes;
}

ir::Outcome gather_sizes(const ir::Node& node) {
  if (!node.output()) return ir::no_match;
  if (node.is("Equal")) return fold_comparison(node);
  const NodeSizes result = sizes_from(node);
  if (result.sizes.empty() || result.sizes.size() > kMostSizes) return ir::no_match;
  ir::NodeSpec spec{.op = "Sizes", .outputs = node.outputs(), .domain = kPrivate, .name = node.name()};
  Shape constants, terms;
  for (const SizeSum& size : result.sizes) {
    for (const auto& [value, axis, factor] : size.terms) {
      spec.inputs.push_back(value);
      terms.insert(terms.end(), {std::ssize(constants), axis, factor});
    }
    constants.push_back(size.constant);
  }
  if (terms.empty()) {
    ir::Patch patch;
    patch.make_constant(*node.output(), result.is_scalar ? scalar_tensor(constants[0]) : vector_tensor(constants));
    return patch;
  }
  spec.attributes = {{"constants", constants}, {"terms", terms}, {"scalar", std::int64_t{result.is_scalar}}};
  return ir::replacement_node(std::move(spec));
}

void merge_repeated_nodes(ir::Model& model) {
  std::map<std::pair<const ir::Graph*, std::string>, const ir::Value*> firsts;
  for (const ir::Node* node : ir::all_nodes(model.graph())) {
    const std::optional<std::string> signature = signature_of(*node);
    if (!signature) continue;
    const auto [first, is_new] = firsts.try_emplace({&node->graph(), *signature}, node->output());
    if (!is_new) model.redirect_uses(*node->output(), *first->second);
  }
  model.prune();
  model.compact();
}

}  // namespace qfuse::runtime
