#include "calibrate/gradient/backward.h"

#include "calibrate/gradient/rules.h"
#include "core/element_type.h"
#include "core/sequence.h"
#include "ir/extract.h"

namespace qfuse::calibrate {
namespace {

bool is_float32(const ir::Value* value) { return value && value->type.element == ElementType::float32; }

/// Those that the executor can show as tensors.
bool is_recorded(const ir::Value* value) { return value && !value->constant() && bits_of(value->type.element) >= 8; }

}  // namespace

Backward::Backward(const ir::Model& model, std::vector<Seed> seeds, std::vector<GradientWatch> watches,
                   const Engine& engine)
    : model_(model), seeds_(std::move(seeds)), watches_(std::move(watches)), tools_(engine) {
  for (std::size_t index = 0; index < watches_.size(); ++index) {
    const ir::Value* value = model.find_value(watches_[index].name);
    if (!is_float32(value) || value->constant()) continue;
    watches_of_.emplace(value, index);
    wanted_.insert(value);
  }
  for (const ir::Node& node : model.graph().nodes()) {
    if (std::ranges::any_of(ir::variable_inputs(node), [&](const ir::Value* input) { return wanted_.contains(input); }))
      std::ranges::copy_if(node.outputs(), std::inserter(wanted_, wanted_.end()), is_float32);
  }
  watcher_ = std::make_unique<Watcher>(model, recorders(), engine);
}

std::vector<Watch> Backward::recorders() {
  ir::Values order = model_.graph().inputs();
  std::unordered_map<const ir::Value*, bool> needs_values;
  for (const Seed& seed : seeds_) needs_values[model_.find_value(seed.name)] = true;
  for (const auto& [value, index] : watches_of_) needs_values[value] = true;
  for (const ir::Node& node : model_.graph().nodes()) {
    std::ranges::copy(node.outputs(), std::back_inserter(order));
    if (std::ranges::none_of(node.outputs(), [&](const ir::Value* output) { return wanted_.contains(output); }))
      continue;
    const GradientRule rule = rule_for(node);
    for (const ir::Value* input : ir::variable_inputs(node))
      needs_values[input] |= rule.reads_values || !is_float32(input);
    for (const ir::Value* output : node.outputs()) needs_values[output] |= rule.pull_back == pass_relative_error;
  }
  std::vector<Watch> recorders;
  for (const ir::Value* value : order) {
    const auto found = needs_values.find(value);
    if (!is_recorded(value) || found == needs_values.end()) continue;
    recorders.push_back(
        {value->name(), 0, [this, value, keep = found->second](const kernels::Context&, const Tensor& tensor) {
           TapeEntry& entry = tape_[value] = {tensor.shape()};
           if (!keep) return;
           entry.stored = spool_.put_copy(tensor);
         }});
  }
  return recorders;
}

const Tensor& Backward::recall(const ir::Value* value) {
  TapeEntry& entry = tape_.at(value);
  if (const std::optional<Spool::Handle> stored = std::exchange(entry.stored, {})) entry.values = stored->get();
  return entry.values;
}

void Backward::add(Tensor& sum, Tensor gradient) {
  if (!is_nothing(sum)) {
    // Gradients share their elements, so none is changed in place.
    Tensor total = tools_.floats(gradient.shape());
    const float *a = sum.values<float>().data(), *b = gradient.values<float>().data();
    float* const out = total.values<float>().data();
    tools_.kernels().parallel_for(static_cast<std::int64_t>(total.size()), 1,
                                  [=](std::int64_t begin, std::int64_t end) {
                                    std::transform(a + begin, a + end, b + begin, out + begin, std::plus());
                                  });
    gradient = total;
  }
  sum = std::move(gradient);
}

void Backward::pull_back(const ir::Node& node) {
  std::vector<Tensor> gradients;
  for (const ir::Value* output : node.outputs()) gradients.push_back(gradients_[output]);
  const auto wants = [&](const ir::Value* value) { return wanted_.contains(value); };
  const ir::Values inputs = ir::variable_inputs(node);
  if (std::ranges::all_of(gradients, [](const Tensor& gradient) { return gradient.size() == 0; }) ||
      std::ranges::none_of(inputs, wants)) {
    return;
  }
  const auto give = [&](const ir::Value* value, const Tensor& gradient) {
    if (!wants(value) || gradient.shape() != tape_.at(value).shape) return;
    add(gradients_[value], gradient);
    for (auto [watch, end] = watches_of_.equal_range(value); watch != end; ++watch) {
      if (watches_[watch->second].readers.contains(node.display_name()))
        add(partial_gradients_[watch->second], gradient);
    }
  };
  for (const ir::Values* values : {&inputs, &node.outputs()}) {
    for (const ir::Value* value : *values) {
      if (tape_.contains(value)) recall(value);
    }
  }
  const GradientRule rule = rule_for(node);
  const bool complete = std::ranges::all_of(inputs, is_recorded) && !is_nothing(gradients[0]);
  if (complete || rule.pull_back == pass_relative_error || node.is("Split"))
    rule.pull_back({node, tape_, tools_, gradients, wants, give});
}

void Backward::finish(const ir::Value* value) {
  for (auto [entry, end] = watches_of_.equal_range(value); entry != end; ++entry) {
    const GradientWatch& watch = watches_[entry->second];
    const Tensor gradient =
        watch.readers.empty() ? gradients_[value] : std::exchange(partial_gradients_[entry->second], {});
    if (gradient.size() > 0) watch.see(recall(value), gradient);
  }
  gradients_.erase(value);
  tape_.erase(value);
}

void Backward::run(std::span<const Tensor> inputs) {
  watcher_->run(inputs);
  partial_gradients_.assign(watches_.size(), {});
  for (const Seed& seed : seeds_) {
    const ir::Value* value = model_.find_value(seed.name);
    if (wanted_.contains(value) && tape_.contains(value)) add(gradients_[value], seed.gradient(recall(value)));
  }
  const std::list<ir::Node>& nodes = model_.graph().nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    try {
      pull_back(*node);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The rule's op refuses this form. What lies before the node is then judged by its own relative error.
    }
    for (const ir::Value* output : node->outputs()) finish(output);
  }
  for (const ir::Value* input : model_.graph().inputs()) finish(input);
}

}  // namespace qfuse::calibrate
