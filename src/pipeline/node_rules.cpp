#include "pipeline/node_rules.h"

#include <absl/strings/str_replace.h>
#include <re2/re2.h>

#include "core/suggest.h"
#include "ir/names.h"
#include "ir/queries.h"
#include "pipeline/left_in_float.h"
#include "qdq/dynamic.h"
#include "qdq/embeddings.h"
#include "qdq/fragile.h"
#include "qdq/matrix_product.h"
#include "qdq/op_table.h"
#include "qdq/other_weights.h"

namespace qfuse::pipeline {
namespace {

constexpr char kUnseenReason[] = "no sample reached it";

/// In a selector only * and ? are special.
std::string as_regex(const std::string& pattern) {
  return "(?s)" + absl::StrReplaceAll(RE2::QuoteMeta(pattern), {{"\\*", ".*"}, {"\\?", "."}});
}

/// The result takes a node's name and op.
auto matcher_for(const NodeSelector& selector) {
  using By = NodeSelector::By;
  auto pattern = selector.by == By::pattern ? std::make_unique<RE2>(as_regex(selector.text), RE2::Latin1) : nullptr;
  return [&selector, pattern = std::move(pattern)](const std::string& name, const std::string& op) {
    return pattern ? RE2::FullMatch(name, *pattern) : selector.text == (selector.by == By::op ? op : name);
  };
}

[[noreturn]] void fail_selector(const FloatModel& source, const NodeSelector& selector) {
  using By = NodeSelector::By;
  std::vector<std::string> known;
  known.reserve(source.source_ops.size());
  for (const auto& [name, op] : source.source_ops) known.push_back(selector.by == By::op ? op : name);
  if (std::ranges::count(known, selector.text) > 0) {
    fail_input("\"{}\" is folded into a constant or a neighbouring node before quantizing; name that node",
               selector.text);
  }
  if (selector.by == By::pattern) fail_input("no node's name matches \"{}\"", selector.text);
  fail_input("no node {} \"{}\"{}", selector.by == By::op ? "has the op" : "is named", selector.text,
             suggestion(selector.text, known));
}

/// A script may name thousands of nodes, one rule each.
class NodeIndex {
 public:
  explicit NodeIndex(const FloatModel& source) : source_(source) {
    ir::for_each_node(source.model.graph(), [&](const ir::Node& node) { nodes_.emplace(node.display_name(), &node); });
  }

  std::vector<const ir::Node*> select(const NodeSelector& selector) const {
    std::vector<const ir::Node*> picked;
    auto [entry, end] = selector.by == NodeSelector::By::name ? nodes_.equal_range(selector.text)
                                                              : std::pair(nodes_.begin(), nodes_.end());
    const auto picks = matcher_for(selector);
    for (; entry != end; ++entry) {
      const auto& [name, node] = *entry;
      if (picks(name, source_op(name, *node))) picked.push_back(node);
    }
    if (picked.empty() && !selector.may_pick_none) fail_selector(source_, selector);
    return picked;
  }

 private:
  /// Tidying may have made a Gemm of a MatMul.
  const std::string& source_op(const std::string& name, const ir::Node& node) const {
    const auto original = source_.source_ops.find(name);
    return original == source_.source_ops.end() ? node.op() : original->second;
  }

  const FloatModel& source_;
  std::multimap<std::string, const ir::Node*> nodes_;
};

qdq::NodeChoice choice_of_mode(const qdq::Layer& layer, Mode mode) {
  if (mode == Mode::weights) return {Treatment::relaxed, {}, "only weights are quantized in this mode"};
  if (!layer.is_matrix())
    return {Treatment::relaxed, {}, "a dynamic convolution is slower than float, so only its weights are quantized"};
  return {qdq::has_one_row(layer.input()) ? Treatment::dynamic : Treatment::per_token};
}

/// The weights of layers that no sample reached can be neither fitted nor judged, so the smallest get 16 bits, as far
/// as the model may grow.
void halve_unseen(std::vector<qdq::Layer> layers, const Settings& settings, qdq::Choices& choices) {
  const auto size_of = [](const qdq::Layer& layer) { return static_cast<double>(layer.weight().size()); };
  double room = 0;
  for (const qdq::Layer& layer : layers) room += settings.growth() * size_of(layer);
  std::ranges::stable_sort(layers, {}, size_of);
  for (const qdq::Layer& layer : layers) {
    const qdq::NodeChoice choice = qdq::choice_for(choices, layer.name());
    if (choice.reason != kUnseenReason || choice.treatment != Treatment::relaxed || layer.shares_weight() ||
        settings.has_narrow_weights() || size_of(layer) > room)
      continue;
    room -= size_of(layer);
    choices[layer.name()] = {.treatment = Treatment::excluded, .reason = kUnseenReason, .pinned = true, .halved = true};
  }
}

qdq::Choices choices_of_mode(const FloatModel& source, const Settings& settings) {
  qdq::Choices choices;
  std::vector<const ir::Node*> with_weights;
  if (settings.folds_weights()) with_weights = qdq::nodes_with_other_weights(source.model.graph());
  for (const ir::Node* node : with_weights) {
    const bool may_be_dynamic = node->is("LSTM") && settings.allows_dynamic() && !qdq::dynamic_lstm_obstacle(*node) &&
                                qdq::has_one_sequence(*node);
    choices[node->display_name()] = {
        may_be_dynamic ? Treatment::dynamic : Treatment::relaxed, {}, "only its weights are quantized"};
  }
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    with_weights.push_back(layer.node);
    if (settings.mode != Mode::calibrated) choices[layer.name()] = choice_of_mode(layer, settings.mode);
    // A narrow format has too few bits for the table that it also is.
    if (settings.has_narrow_weights() && source.is_tied_head(layer)) choices[layer.name()].weights = formats::kWidened;
  }
  if (settings.runtime().rounds_every_op()) return choices;
  for (const auto& [node, reason] : qdq::fragile_nodes(source.model.graph(), with_weights))
    choices[node->display_name()] = {
        .treatment = Treatment::excluded, .reason = reason, .halved = settings.folds_weights()};
  return choices;
}

/// Only an edited plan can fail this.
void check_parts(const ir::Node& node, const qdq::NodeChoice& choice, const Settings& settings) {
  const bool is_gather = node.is("Gather");
  const Tensor* matrix = is_gather || qdq::is_matrix_product(node) ? node.constant_input(is_gather ? 0 : 1) : nullptr;
  if (!matrix || matrix->rank() != 2 || !settings.runtime().integer_ops || qdq::is_dynamic(choice.treatment) ||
      settings.mode != Mode::weights || (!is_gather && qdq::factor_obstacle(node)))
    fail_input("{} cannot have parts: that needs a constant matrix in ONNX Runtime, and float activations",
               node.label());
  std::int64_t channels = 0;
  for (const formats::BlockPart& part : choice.parts) channels += part.channels;
  if (const std::int64_t all = matrix->shape()[is_gather ? 0 : qdq::channel_axis(node)]; channels != all)
    fail_input("{}: expected parts of {} channels in all, found {}", node.label(), all, channels);
  if (is_gather && (choice.parts.size() > 1 || !qdq::takes_blocks(*node.input(0), choice.parts[0].format.block_size)))
    fail_input("{}: a table has one part, whose rows are whole blocks", node.label());
}

}  // namespace

bool picks_a_node(const ir::Graph& graph, const NodeSelector& selector) {
  const auto picks = matcher_for(selector);
  return !ir::nodes_where(graph, [&](const ir::Node& node) { return picks(node.display_name(), node.op()); }).empty();
}

qdq::Choices initial_choices(const FloatModel& source, const Settings& settings) {
  qdq::Choices choices = choices_of_mode(source, settings);
  const NodeIndex index(source);
  std::unordered_set<const ir::Node*> included;
  for (const NodeSelector& selector : settings.include)
    std::ranges::copy(index.select(selector), std::inserter(included, included.end()));
  ir::for_each_node(source.model.graph(), [&](const ir::Node& node) {
    if (!settings.include.empty() && !included.contains(&node))
      choices[node.display_name()] = {Treatment::excluded, {}, "it is not among the included nodes", true};
  });
  if (settings.include.empty()) {
    for (const auto& [name, choice] : recorded_choices(source.model)) choices[name] = choice;
  }
  for (const NodeRule& rule : settings.nodes) {
    const std::vector<const ir::Node*> nodes = index.select(rule.nodes);
    if (rule.weights && !rule.nodes.may_pick_none &&
        std::ranges::none_of(nodes, [](const ir::Node* node) { return has_role(*node, qdq::Role::layer); }))
      fail_input("\"{}\" picks no node with a weight", rule.nodes.text);
    for (const ir::Node* node : nodes) {
      qdq::NodeChoice& choice = choices[node->display_name()];
      choice.pinned = true;
      if (rule.weights && has_role(*node, qdq::Role::layer)) choice.weights = rule.weights;
      if (rule.activations) choice.activations = rule.activations;
      if (!rule.treatment) continue;
      choice.treatment = rule.treatment.value_or(choice.treatment);
      choice.halved = false;
      choice.reason = text("it is {} by request", name_of(choice.treatment));
    }
  }
  check_choices(source.model.graph(), choices, settings);
  return choices;
}

void choose_without_data(const ir::Graph& graph, FunctionRef<bool(const ir::Node&)> is_unseen, const Settings& settings,
                         qdq::Choices& choices) {
  if (settings.mode != Mode::calibrated) return;
  std::unordered_map<const ir::Node*, Treatment> of_layers;
  for (const qdq::Layer& layer : qdq::find_layers(graph)) {
    const bool may_be_dynamic =
        settings.allows_dynamic() && !settings.weight_format(layer, choices).number().is_narrow();
    of_layers[layer.node] = choice_of_mode(layer, may_be_dynamic ? Mode::dynamic : Mode::weights).treatment;
  }
  ir::for_each_node(graph, [&](const ir::Node& node) {
    if (!qdq::find_spec(node) || !is_unseen(node)) return;
    qdq::NodeChoice& choice = choices[node.display_name()];
    if (choice.treatment != Treatment::integer) return;
    choice.treatment = of_layers.contains(&node) ? of_layers.at(&node) : Treatment::relaxed;
    choice.reason = kUnseenReason;
    choice.pinned = true;
  });
  if (settings.folds_weights()) halve_unseen(qdq::find_layers(graph), settings, choices);
}

void check_choices(const ir::Graph& graph, const qdq::Choices& choices, const Settings& settings) {
  const auto nodes = ir::nodes_by_name(graph);
  for (const auto& [name, choice] : choices) {
    const auto found = nodes.find(name);
    if (found == nodes.end()) fail_input("no node is named \"{}\"", name);
    const ir::Node& node = *found->second;
    if (qdq::is_dynamic(choice.treatment) && !settings.runtime().integer_ops)
      fail_input("{} cannot be {}: {} has no such ops", node.label(), name_of(choice.treatment),
                 settings.runtime().title);
    if (choice.activations &&
        !(settings.mixes_activations() && settings.runtime().takes_activations(*choice.activations)))
      fail_input(
          "{} cannot have {} activations of its own: that needs the target qnn, at opset 21, and uint8 or uint16",
          node.label(), *choice.activations);
    if (!choice.parts.empty()) check_parts(node, choice, settings);
    if (!has_role(node, qdq::Role::layer)) continue;
    const bool narrow = formats::number_format(choice.weights.value_or(settings.weights)).is_narrow();
    if (qdq::is_dynamic(choice.treatment) &&
        (narrow || settings.format == Format::fake_quant || !(node.is("MatMul") || node.is("Gemm"))))
      fail_input("{} cannot be {}: that needs a MatMul or Gemm with 8-bit weights, in another format than fake-quant",
                 node.label(), name_of(choice.treatment));
    if (choice.treatment == Treatment::integer && settings.mode != Mode::calibrated && choice.pinned &&
        node.constant_input(1))
      fail_input("{} cannot be integer: that needs static mode", node.label());
  }
}

std::map<std::string, Range> given_ranges(const ir::Model& model, const qdq::Placement& placement,
                                          const Settings& settings, std::vector<std::string>& warnings) {
  std::map<std::size_t, Range> by_group;
  for (const TensorRule& rule : settings.tensors) {
    const auto group = placement.group_of.find(model.find_value(rule.name));
    if (group == placement.group_of.end() && rule.may_pick_none) {
      warnings.push_back(text("The range for \"{}\" has no effect: no quantized activation has that name.", rule.name));
      continue;
    }
    if (group == placement.group_of.end()) {
      std::vector<std::string> known;
      known.reserve(placement.quantizers.size());
      for (const qdq::Quantizer& quantizer : placement.quantizers) known.push_back(quantizer.value->name());
      fail_input("no quantized activation is named \"{}\"{}", rule.name, suggestion(rule.name, known));
    }
    if (placement.groups[group->second].existing) fail_input("the model has quantized \"{}\" already", rule.name);
    if (placement.groups[group->second].required)
      fail_input("{} takes only one range for \"{}\"", settings.runtime().title, rule.name);
    by_group[group->second] = {rule.min, rule.max};
  }
  // Every member, since relaxing a node may split the group.
  std::map<std::string, Range> given;
  for (const qdq::Quantizer& member : placement.quantizers) {
    if (by_group.contains(member.group)) given[member.value->name()] = by_group.at(member.group);
  }
  return given;
}

}  // namespace qfuse::pipeline
