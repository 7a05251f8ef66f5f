#include "calibrate/fit/stepper.h"

#include "core/element_type.h"
#include "core/strided.h"
#include "ir/extract.h"
#include "qdq/quantizer_nodes.h"
#include "runtime/lowering.h"

namespace qfuse::calibrate {

Stepper::Stepper(const ir::Model& model, std::span<const Spooled> samples, Spool& spool, Engine engine)
    : model_(model), samples_(samples.size()), spool_(spool), engine_(std::move(engine)) {
  const ir::Values& inputs = model.graph().inputs();
  for (const Spooled& sample : samples) {
    for (std::size_t i = 0; i < inputs.size(); ++i) stored_[inputs[i]].push_back(sample[i]);
  }
}

Stepper::Stretch Stepper::stretch_before(const ir::Value& value) const {
  Stretch stretch;
  std::unordered_set<const ir::Value*> inputs;
  std::unordered_set<const ir::Node*> entered;
  // Depth first, without recursion. A null value stands for its node, whose inputs are then complete.
  std::vector<std::pair<const ir::Value*, const ir::Node*>> pending{{&value, nullptr}};
  while (!pending.empty()) {
    const auto [next, complete] = pending.back();
    pending.pop_back();
    if (complete) {
      stretch.nodes.push_back(complete);
    } else if (stored_.contains(next)) {
      if (inputs.insert(next).second) stretch.inputs.push_back(next);
    } else if (next->producer() && entered.insert(next->producer()).second) {
      pending.emplace_back(nullptr, next->producer());
      for (const ir::Value* input : ir::variable_inputs(*next->producer())) pending.emplace_back(input, nullptr);
    }
  }
  return stretch;
}

/// A DQ runs again in each stretch that reads it, so that it fuses there and only its integers are stored.
bool Stepper::is_awaited(const ir::Value& value) const {
  const std::vector<ir::Use>& uses = value.uses();
  std::size_t& at = waiting_use_[&value];
  for (std::size_t tried = 0; tried < uses.size(); ++tried, ++at) {
    const ir::Node& reader = *uses[at % uses.size()].node;
    if (qdq::is_dequantize(reader) ? is_awaited(*reader.output()) : !done_.contains(&reader)) return true;
  }
  return false;
}

void Stepper::mark_done(const Stretch& stretch) {
  for (const ir::Node* node : stretch.nodes) {
    done_.insert(node);
    for (const auto& [name, subgraph] : node->subgraphs())
      ir::for_each_node(*subgraph, [&](const ir::Node& inner) { done_.insert(&inner); });
  }
}

/// The executor's own Transposes cancel those at the ends.
ir::Model Stepper::model_of(const Stretch& stretch, const ir::Values& outputs) const {
  ir::Model model = ir::extract(model_, stretch.nodes, stretch.inputs, outputs);
  ir::Values firsts = model.graph().inputs(), lasts = model.graph().outputs();
  const auto transpose = [](const ir::Value* from, const ir::Value* to, Shape order) {
    return ir::NodeSpec{
        .op = "Transpose", .inputs = {from}, .outputs = {to}, .attributes = {{"perm", std::move(order)}}};
  };
  for (std::size_t i = 0; i < lasts.size(); ++i) {
    const auto rank = image_ranks_.find(outputs[i]);
    if (rank == image_ranks_.end()) continue;
    const ir::Value* stored = model.add_value("stored", {lasts[i]->type.element});
    model.append_node(model.graph(),
                      transpose(std::exchange(lasts[i], stored), stored, runtime::to_channels_last(rank->second)));
  }
  model.set_graph_outputs(model.graph(), lasts);
  std::vector<ir::NodeSpec> entries;
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    const auto rank = image_ranks_.find(stretch.inputs[i]);
    if (rank == image_ranks_.end()) continue;
    const ir::Value* stored = model.add_value("stored", {firsts[i]->type.element});
    entries.push_back(transpose(stored, std::exchange(firsts[i], stored), runtime::to_channels_first(rank->second)));
  }
  model.set_graph_inputs(model.graph(), firsts);
  for (ir::NodeSpec& entry : entries) model.insert_before(model.graph().nodes().front(), std::move(entry));
  return model;
}

void Stepper::run(const Stretch& stretch, const ir::Value& wanted, Visit visit, std::size_t image_rank) {
  mark_done(stretch);
  ir::Values outputs{&wanted};
  for (const ir::Node* node : stretch.nodes) {
    std::ranges::copy_if(node->outputs(), std::back_inserter(outputs), [&](const ir::Value* output) {
      return output && output != &wanted && !qdq::is_dequantize(*node) && is_awaited(*output) &&
             !stored_.contains(output);
    });
  }
  for (const ir::Value* output : outputs) {
    image_ranks_.erase(output);
    if (image_rank > 0 && (output == &wanted || (output->rank() == image_rank && bits_of(output->type.element) >= 8)))
      image_ranks_[output] = image_rank;
  }
  runtime::Executor executor(model_of(stretch, outputs), {.isa = engine_.isa,
                                                          .threads = engine_.threads,
                                                          .keeps_all_weights = true,
                                                          .transforms_floats = engine_.transforms_floats});
  for (std::size_t sample = 0; sample < samples_; ++sample) {
    std::vector<Tensor> inputs;
    for (const ir::Value* input : stretch.inputs) {
      Spool::Handle& handle = stored_.at(input)[sample];
      inputs.push_back(handle.get());
      if (!is_awaited(*input)) handle = {};
    }
    std::vector<Tensor> results = executor.run(inputs);
    visit(sample, results[0]);
    for (std::size_t i = 0; i < outputs.size(); ++i) stored_[outputs[i]].push_back(spool_.put(std::move(results[i])));
  }
  for (const ir::Value* input : stretch.inputs) {
    if (!is_awaited(*input)) stored_.erase(input);
  }
}

void Stepper::compute(const ir::Value& value, Visit visit, std::size_t image_rank) {
  const auto found = stored_.find(&value);
  if (found == stored_.end()) return run(stretch_before(value), value, visit, image_rank);
  const bool is_image = image_ranks_.contains(&value);
  for (std::size_t sample = 0; sample < samples_; ++sample) {
    Tensor values = found->second[sample].get();
    if (is_image != (image_rank > 0) && values.rank() > 2)
      values = transposed(values, (is_image ? runtime::to_channels_first : runtime::to_channels_last)(values.rank()));
    visit(sample, values);
  }
}

std::map<std::string, Tensor> Stepper::state() const {
  std::map<std::string, Tensor> state;
  for (const auto& [value, handles] : stored_) {
    for (std::size_t sample = 0; sample < samples_; ++sample)
      state[text("{} {}", sample, value->name())] = handles[sample].get();
  }
  return state;
}

void Stepper::restore(const std::map<std::string, Tensor>& state) {
  decltype(stored_) restored;
  for (const auto& [key, tensor] : state) {
    const ir::Value* value = model_.find_value(key.substr(key.find(' ') + 1));
    ensure(value != nullptr, "the state is of this model");
    Spooled& handles = restored[value];
    if (handles.empty()) mark_done(stretch_before(*value));
    handles.resize(samples_);
    handles.at(std::stoul(key)) = spool_.put(tensor);
  }
  stored_ = std::move(restored);
}

}  // namespace qfuse::calibrate
