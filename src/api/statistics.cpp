// The two ways to collect statistics: in our executor, and in another.
#include <mutex>

#include "core/suggest.h"
#include "data/samples.h"
#include "io/model_access.h"
#include "ir/queries.h"
#include "options/check.h"
#include "pipeline/fingerprint.h"
#include "pipeline/float_model.h"
#include "pipeline/samples/unpadder.h"
#include "pipeline/statistics_access.h"
#include "prepare/copies.h"
#include "qdq/folded_weights.h"

namespace qfuse {
namespace {

/// Every value whose range some options could ask for. A rule only takes nodes off the integers, which may split a
/// group at any of its members, but gives no other value a quantizer.
ir::Values observable_values(const ir::Graph& graph, pipeline::Settings settings) {
  ir::Values values;
  std::unordered_set<const ir::Value*> taken;
  for (const bool integer_io : {false, true}) {
    settings.integer_io = integer_io;
    for (const qdq::Quantizer& quantizer : settings.place(graph).quantizers) {
      if (!quantizer.value->constant() && taken.insert(quantizer.value).second) values.push_back(quantizer.value);
    }
  }
  return values;
}

StatisticsAccess::Contents empty_statistics(const Model& model) {
  return {"the statistics", pipeline::fingerprint_of(ModelAccess::ir(model))};
}

}  // namespace

Statistics collect_statistics(const Model& model, DataSource& data, const StatisticsOptions& options) {
  const Shard shard = options.shard;
  options::check(options.run);
  if (shard.index >= shard.count)
    fail_input("shard: expected an index under the count of {}, found {}", shard.count, shard.index);
  StatisticsAccess::Contents contents = empty_statistics(model);
  const calibrate::Engine engine{options.run.isa, options.run.threads};
  const pipeline::Settings settings({.target = options.target}, true);
  ir::Model source = prepared(model, settings).model;
  std::vector<calibrate::Watch> watches;
  for (const ir::Value* value : observable_values(source.graph(), settings)) {
    watches.push_back(
        {value->name(), {}, [&contents, name = value->name()](const kernels::Context& context, const Tensor& values) {
           contents.tensors[name].add(context, values.values<float>());
         }});
  }
  std::unique_ptr<calibrate::Watcher> watcher;
  on_model(model, [&] {
    source = prepare::repeatable(prepare::without_ml_head(source));
    watcher = std::make_unique<calibrate::Watcher>(source, std::move(watches), engine);
  });
  pipeline::Unpadder unpadded(source, engine);
  std::size_t index = 0;
  data::for_each_sample(data, "Calibrating", options.progress, [&](const Sample& sample) {
    if (index++ % shard.count != shard.index) return;
    std::vector<Tensor> inputs = data::fit_sample(source.graph(), sample);
    watcher->run(settings.runtime().rounds_every_op() ? inputs : unpadded(std::move(inputs)));
    ++contents.samples;
  });
  if (shard.count > 1) contents.parts.push_back({shard, digest_of(contents)});
  return StatisticsAccess::wrap(std::move(contents));
}

struct Observer::State {
  struct Slot {
    std::string value;  // its name in the statistics, which an input's copy does not share
    std::mutex mutex;
    calibrate::Statistics statistics;
    std::size_t runs = 0;
  };

  State(const Model& original, Target target)
      : start(empty_statistics(original)), model(with_outputs(original, {{.target = target}, true})) {}

  Model with_outputs(const Model& original, const pipeline::Settings& settings) {
    ir::Model shown = prepared(original, settings).model;
    ir::Values outputs = shown.graph().outputs();
    for (const ir::Value* value : observable_values(shown.graph(), settings)) {
      if (!is_defined_in(*value, shown.graph())) continue;
      // Behind a custom op the type is unknown, but only float32 meets a float32 weight.
      shown.edit(*value).type.element = ElementType::float32;
      const ir::Value* output = value;
      if (!value->producer()) {  // not every engine lets an input be an output
        output = shown.add_value(value->name() + "_observed", value->type);
        shown.append_node(shown.graph(), {.op = "Identity", .inputs = {value}, .outputs = {output}});
      }
      if (!output->is_graph_output()) outputs.push_back(output);
      names.push_back(output->name());
      slots[output->name()].value = value->name();
    }
    shown.set_graph_outputs(shown.graph(), outputs);
    ir::rewrite(shown, {qdq::fold_weight});
    return ModelAccess::wrap(std::move(shown), ModelAccess::name(original) + ", observed");
  }

  StatisticsAccess::Contents start;
  std::vector<std::string> names;
  std::map<std::string, Slot, std::less<>> slots;
  Model model;
  kernels::Context context{kernels::find_isa("auto"), 1};
};

Observer::Observer(const Model& model, Target target) : state_(std::make_unique<State>(model, target)) {}
Observer::Observer(Observer&&) noexcept = default;
Observer& Observer::operator=(Observer&&) noexcept = default;
Observer::~Observer() = default;

const Model& Observer::model() const { return state_->model; }

const std::vector<std::string>& Observer::tensors() const { return state_->names; }

void Observer::observe(std::string_view tensor, std::span<const float> values) {
  const auto found = state_->slots.find(tensor);
  if (found == state_->slots.end())
    fail_input("no observed tensor is named \"{}\"{}", tensor, suggestion(tensor, state_->names));
  State::Slot& slot = found->second;
  const std::scoped_lock lock(slot.mutex);
  slot.statistics.add(state_->context, values);
  ++slot.runs;
}

Statistics Observer::statistics() const {
  StatisticsAccess::Contents contents = state_->start;
  for (auto& [name, slot] : state_->slots) {
    const std::scoped_lock lock(slot.mutex);
    if (slot.runs == 0) fail_input("tensor \"{}\" was never observed", name);
    if (contents.samples > 0 && slot.runs != contents.samples) {
      fail_input("expected each tensor once a run, found \"{}\" {} times and \"{}\" {} times",
                 state_->slots.begin()->first, contents.samples, name, slot.runs);
    }
    contents.samples = slot.runs;
    contents.tensors.emplace(slot.value, slot.statistics);
  }
  return StatisticsAccess::wrap(std::move(contents));
}

}  // namespace qfuse
