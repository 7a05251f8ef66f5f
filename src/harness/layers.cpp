#include "harness/layers.h"

#include <deque>
#include <set>

#include "ir/op_facts.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::harness {
namespace {

bool is_clamp(const ir::Node* node) { return node && ir::clamp_bounds(*node); }

/// The reference's node that has the weights: the last layer between the link's sources and its tensor.
const ir::Node* weighted_node(const Link& link, const Links& links) {
  constexpr std::size_t kMostVisited = 32;
  std::unordered_set<const ir::Value*> seen;
  for (const ir::Value* source : link.origin.sources) seen.insert(links.at(source).reference);
  std::deque<const ir::Value*> queue{link.reference};
  for (std::size_t visited = 0; !queue.empty() && visited < kMostVisited; ++visited, queue.pop_front()) {
    const ir::Node* producer = queue.front() ? queue.front()->producer() : nullptr;
    if (!producer || !seen.insert(queue.front()).second) continue;
    if (qdq::has_role(*producer, qdq::Role::layer)) return producer;
    std::ranges::copy(producer->inputs(), std::back_inserter(queue));
  }
  return link.reference->producer();
}

const ir::Node* node_before_clamps(const ir::Value* value) {
  while (is_clamp(value->producer()) && value->producer()->input(0)->sole_consumer() &&
         value->producer()->input(0)->producer()) {
    value = value->producer()->input(0);
  }
  return value->producer();
}

Spared spared_by(const Quantizer& quantizer, const Links& links) {
  const ir::Value& input = quantizer.input();
  Spared spared{.graph_output = input.is_graph_output()};
  std::unordered_set<const ir::Value*> results;
  std::set<std::pair<std::string, std::string>> ops_and_names;
  for (const ir::Use& use : input.uses()) {
    if (const auto result = links.find(use.node->output()); result != links.end())
      results.insert(result->second.reference);
    if (use.node->domain().empty()) ops_and_names.emplace(use.node->op(), use.node->display_name());
  }
  for (const auto [reader, index] : links.at(&input).reference->uses()) {
    if (results.contains(reader->output()) || ops_and_names.contains({reader->op(), reader->name()}))
      spared.nodes.insert(reader);
  }
  return spared;
}

bool repeats_earlier(const Quantizer& quantizer, const Simulation& candidate) {
  const ir::Node* node = quantizer.input().producer();
  while (passes_values_on(node)) node = node->input(0)->producer();
  const Quantizer* earlier = candidate.quantizer_ending_in(node);
  return earlier && quantizer.params && earlier->params == quantizer.params && earlier->range == quantizer.range;
}

class LayerFinder {
 public:
  LayerFinder(const Simulation& candidate, const Links& links) : candidate_(candidate), links_(links) {}

  std::vector<Layer> find() && {
    for (const ir::Node& node : candidate_.graph().nodes()) {
      const Quantizer* quantizer = candidate_.quantizer_ending_in(&node);
      if (quantizer && links_.contains(&quantizer->input())) {
        if (listed_.insert(&quantizer->integers()).second) add_rounding(*quantizer);
        continue;
      }
      for (const ir::Value* output : node.outputs()) {
        const auto link = links_.find(output);
        if (link == links_.end() || !link->second.origin.lossy) continue;
        not_yet_rounded_[output] = layers_.size();
        layers_.push_back({.computed = output, .node = weighted_node(link->second, links_)});
      }
    }
    return std::move(layers_);
  }

 private:
  void add_rounding(const Quantizer& quantizer) {
    std::vector<const ir::Node*> clamps;
    const ir::Value* value = &quantizer.input();
    for (; !not_yet_rounded_.contains(value) && is_clamp(value->producer()); value = value->producer()->input(0))
      clamps.insert(clamps.begin(), value->producer());
    const auto computed = not_yet_rounded_.extract(value);
    Layer& layer = computed ? layers_[computed.mapped()] : layers_.emplace_back();
    layer.quantizer = &quantizer;
    layer.spared = spared_by(quantizer, links_);
    if (computed) {
      layer.clamps = std::move(clamps);
    } else {
      layer.node = node_before_clamps(links_.at(&quantizer.input()).reference);
      layer.repeats = repeats_earlier(quantizer, candidate_);
    }
  }

  const Simulation& candidate_;
  const Links& links_;
  std::vector<Layer> layers_;
  std::unordered_map<const ir::Value*, std::size_t> not_yet_rounded_;
  std::unordered_set<const ir::Value*> listed_;  // a Q may have a DQ for each reader
};

}  // namespace

std::vector<Layer> find_layers(const Simulation& candidate, const Links& links) {
  return LayerFinder(candidate, links).find();
}

bool passes_values_on(const ir::Node* node) {
  const qdq::OpSpec* row = node ? qdq::find_spec(*node) : nullptr;
  return row && row->keeps_params();
}

}  // namespace qfuse::harness
