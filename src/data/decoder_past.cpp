#include "data/decoder_past.h"

#include <set>

#include "core/convert.h"
#include "core/element_type.h"
#include "data/samples.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"

namespace qfuse::data {
namespace {

/// Far more ops than any exporter puts in a row to move a cache. It bounds the recursions below.
constexpr int kMostMoves = 64;

bool keeps_axes(const ir::Node& node) {
  // PyTorch writes a cache's first update as a Concat of one input.
  const bool joins_nothing = node.is("Concat") && node.inputs().size() == 1;
  return joins_nothing || has_trait(node, ir::kKeepsAxes);
}

/// Some exporters stack keys and values in one tensor, or store them transposed.
bool moves_axes(const ir::Node& node) { return has_trait(node, ir::kReshapes | ir::kTransposes | ir::kSelects); }

bool only_moves(const ir::Use& use) { return use.index == 0 && (keeps_axes(*use.node) || moves_axes(*use.node)); }

bool is_concat(const ir::Node& node) { return node.op() == "Concat" || node.op() == "QLinearConcat"; }

/// Whether the value leaves a graph, through ops that only move it.
bool is_returned(const ir::Value* value, std::set<const ir::Value*>& seen, int depth = 0) {
  if (!value || depth > kMostMoves || !seen.insert(value).second) return false;
  return value->is_graph_output() || std::ranges::any_of(value->uses(), [&](const ir::Use& use) {
           return (is_concat(*use.node) || only_moves(use)) && is_returned(use.node->output(), seen, depth + 1);
         });
}

/// Where new values are appended to an input.
struct Growth {
  const ir::Node* node;
  std::optional<std::int64_t> axis;  // of the input; unknown once its axes have been moved
  const ir::Value* result;
};

std::optional<Growth> growth_at(const ir::Use& use) {
  const ir::Node& node = *use.node;
  if (const std::optional<ir::CacheUse> cache = ir::match_cache(use)) return Growth{&node, cache->axis, cache->present};
  if (!is_concat(node)) return std::nullopt;
  const ir::OperandAt first =
      node.op() == "Concat" ? ir::OperandAt{0, 0, 0} : ir::traits_of(node.op()).positions().input;
  const ir::Value* appended = node.input(first.zero_point + 1);
  if (use.index != first.values || !appended || !appended->producer()) return std::nullopt;
  return Growth{&node, node.integer("axis", 0), node.output()};
}

/// The first growth of the value whose result is returned.
std::optional<Growth> find_growth(const ir::Value& value, int depth = 0) {
  if (depth > kMostMoves) return std::nullopt;
  for (const ir::Use& use : value.uses()) {
    std::set<const ir::Value*> seen;
    if (const auto growth = growth_at(use); growth && is_returned(growth->result, seen)) return growth;
    if (!only_moves(use)) continue;
    for (const ir::Value* output : use.node->outputs()) {
      std::optional<Growth> growth = output ? find_growth(*output, depth + 1) : std::nullopt;
      if (!growth) continue;
      if (moves_axes(*use.node)) growth->axis.reset();
      return growth;
    }
  }
  return std::nullopt;
}

/// The axis of a float input that can have a length of 0: `axis`, or else the last free one.
std::optional<std::size_t> length_axis(const ir::ValueType& type, std::optional<std::int64_t> axis) {
  if (!is_floating(type.element) || !type.shape) return std::nullopt;
  const std::int64_t rank = std::ssize(*type.shape);
  for (std::int64_t i = rank - 1; i >= 0; --i) {
    if (!(*type.shape)[i].size && (axis ? *axis == i || *axis == i - rank : i > 0)) return i;
  }
  return std::nullopt;
}

/// The If that the value decides.
const ir::Node* steered_if(const ir::Value& value, int depth = 0) {
  if (depth > kMostMoves) return nullptr;
  for (const ir::Use& use : value.uses()) {
    if (use.node->is("If")) return use.node;
    if (!only_moves(use) || !use.node->output()) continue;
    if (const ir::Node* found = steered_if(*use.node->output(), depth + 1)) return found;
  }
  return nullptr;
}

class Past {
 public:
  explicit Past(const ir::Graph& graph) {
    std::vector<const ir::Node*> growths;
    for (const ir::Value* input : graph.inputs()) {
      const std::optional<Growth> growth = find_growth(*input);
      const std::optional<std::size_t> axis = growth ? length_axis(input->type, growth->axis) : std::nullopt;
      if (!growth || !axis) continue;
      lengths[input] = *axis;
      growths.push_back(growth->node);
      if (const auto size = ir::head_size_of(*growth->node); size && growth->axis && input->type.shape)
        head_sizes.emplace(input->type.shape->back().symbol, *size);
    }
    if (lengths.size() == graph.inputs().size()) lengths.clear();  // nothing would be left to compute from
    for (const ir::Value* input : graph.inputs()) {
      if (!lengths.empty() && !merge_switch && input->type.element == ElementType::boolean)
        try_switch(graph, *input, growths);
    }
  }

  bool covers(const ir::Value* input) const { return lengths.contains(input) || input == merge_switch; }

  std::map<const ir::Value*, std::size_t> lengths;  // the inputs, each with the axis that grows
  std::map<std::string, std::int64_t> head_sizes;   // by the symbol of a last axis
  const ir::Value* merge_switch = nullptr;
  bool switch_with_past = true;  // the value that picks the branch which reads the past

 private:
  /// A merged decoder has one branch for the first step, and one that reads the past.
  void try_switch(const ir::Graph& graph, const ir::Value& input, const std::vector<const ir::Node*>& growths) {
    const ir::Node* choice = steered_if(input);
    if (!choice) return;
    for (const auto& [attribute, branch] : choice->subgraphs()) {
      std::set<const ir::Node*> nodes;
      ir::for_each_node(*branch, [&](const ir::Node& node) { nodes.insert(&node); });
      const auto stays_inside = [&](const ir::Value* value) {
        return std::ranges::all_of(value->uses(), [&](const ir::Use& use) { return nodes.contains(use.node); });
      };
      const auto grows_elsewhere = [&](const ir::Node* node) { return !nodes.contains(node); };
      if (std::ranges::any_of(growths, grows_elsewhere)) continue;
      merge_switch = &input;
      switch_with_past = attribute == "then_branch";
      // An encoder's keys and values are kept from step to step too, but never grow.
      for (const ir::Value* other : graph.inputs()) {
        const std::optional<std::size_t> axis = length_axis(other->type, std::nullopt);
        if (axis && stays_inside(other)) lengths.emplace(other, *axis);
      }
    }
  }
};

/// The sizes that the given inputs settle: by symbol, and that of the batch under the empty name.
std::map<std::string, std::int64_t> known_sizes(const ir::Graph& graph, const Sample& sample, const Past& past) {
  std::map<std::string, std::int64_t> sizes;
  for (const ir::Value* input : graph.inputs()) {
    const std::vector<ir::Dim> dims = input->type.shape.value_or(std::vector<ir::Dim>{});
    if (!sample.contains(input->name()) || dims.empty() || input == past.merge_switch) continue;
    const Shape shape = fitted_shape(input->type, sample.at(input->name()).shape()).value_or(Shape{});
    if (shape.size() > 1 && !past.covers(input)) sizes.emplace("", shape[0]);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (const std::string& symbol = dims[i].symbol; !symbol.empty()) sizes.emplace(symbol, shape[i]);
    }
  }
  sizes.emplace("", 1);
  sizes.insert(past.head_sizes.begin(), past.head_sizes.end());
  return sizes;
}

Tensor empty_past(const ir::Value& input, std::size_t length, const std::map<std::string, std::int64_t>& sizes) {
  const std::vector<ir::Dim> dims = input.type.shape.value_or(std::vector<ir::Dim>{});
  Shape shape;
  bool has_batch = false;
  for (const ir::Dim& dim : dims) {
    if (shape.size() == length || dim.size) {
      shape.push_back(dim.size.value_or(0));
      continue;
    }
    const bool is_named = !dim.symbol.empty() && sizes.contains(dim.symbol);
    if (!is_named && has_batch) {
      fail_input("input \"{}\": an empty past cannot be made, since nothing gives axis {} of {}; add it to the data",
                 input.name(), shape.size(), dims_text(dims));
    }
    shape.push_back(sizes.at(is_named ? dim.symbol : ""));
    has_batch = true;
  }
  return {input.type.element, shape};
}

}  // namespace

ir::Values inputs_without_past(const ir::Graph& graph) {
  const Past past(graph);
  ir::Values inputs = graph.inputs();
  std::erase_if(inputs, [&](const ir::Value* input) { return past.covers(input); });
  return inputs;
}

ir::Values cache_outputs(const ir::Graph& graph) {
  const auto is_integer = [](const ir::Value* input) { return !is_floating(input->type.element); };
  const bool continues_text = std::ranges::any_of(graph.inputs(), is_integer) && !Past(graph).lengths.empty();
  ir::Values caches;
  // The graph of the first step has no past, so there only the exporters' name tells.
  std::ranges::copy_if(graph.outputs(), std::back_inserter(caches), [&](const ir::Value* output) {
    return output->rank() >= 4 && (continues_text || output->name().starts_with("present"));
  });
  return caches.size() < graph.outputs().size() ? caches : ir::Values{};
}

void add_empty_past(const ir::Graph& graph, Sample& sample, const Note& note) {
  if (sample.size() == graph.inputs().size()) return;
  const Past past(graph);
  const std::map<std::string, std::int64_t> sizes = known_sizes(graph, sample, past);
  std::vector<std::string> added;
  bool has_past = false;
  for (const ir::Value* input : graph.inputs()) {
    if (!past.lengths.contains(input)) continue;
    if (!sample.contains(input->name())) {
      sample[input->name()] = empty_past(*input, past.lengths.at(input), sizes);
      added.push_back(input->name());
    }
    has_past |= sample.at(input->name()).size() > 0;
  }
  if (note && !added.empty()) {
    note(text("The data has no past keys and values, so \"{}\"{} fed empty.", added[0],
              added.size() > 1 ? text(" and {} more are", added.size() - 1) : " is"));
  }
  if (!past.merge_switch || sample.contains(past.merge_switch->name())) return;
  const bool value = has_past == past.switch_with_past;
  sample[past.merge_switch->name()] = scalar_tensor(value).reshaped(Shape(past.merge_switch->rank().value_or(1), 1));
  if (note) {
    note(text("\"{}\" is set to {}, for the branch {} a past.", past.merge_switch->name(), value,
              has_past ? "with" : "without"));
  }
}

}  // namespace qfuse::data
