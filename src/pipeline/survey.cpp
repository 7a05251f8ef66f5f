#include "pipeline/survey.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/sequence.h"
#include "data/audit.h"
#include "data/samples.h"
#include "data/timed_source.h"
#include "ir/extract.h"
#include "ir/queries.h"
#include "pipeline/samples/batch_cutter.h"
#include "pipeline/samples/scenes.h"
#include "pipeline/samples/unpadder.h"
#include "prepare/copies.h"

namespace qfuse::pipeline {
namespace {

bool is_finite(const std::vector<Tensor>& tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& tensor) {
    return !is_floating(tensor.type()) || all_finite(converted(tensor, ElementType::float32));
  });
}

bool has_finite_value(const Tensor& tensor) {
  if (!is_floating(tensor.type())) return tensor.size() > 0 || is_sequence(tensor);
  const Tensor values = converted(tensor, ElementType::float32);
  return std::ranges::any_of(values.values<float>(), [](float value) { return std::isfinite(value); });
}

/// The nodes that get a layer's input rounded, if others get it as it is. Otherwise empty.
std::set<std::string> rounding_readers(const ir::Value& value, const qdq::Placement& placement,
                                       const std::unordered_set<const ir::Node*>& layers) {
  const ir::Node* producer = value.producer();
  std::set<std::string> readers;
  if (placement.integer_nodes.contains(producer) || layers.contains(producer)) return readers;
  for (const ir::Use& use : value.uses()) {
    if (placement.integer_nodes.contains(use.node) || layers.contains(use.node))
      readers.insert(use.node->display_name());
  }
  return readers;
}

}  // namespace

Survey::Survey(const FloatModel& source, const Settings& settings, calibrate::Spool& spool)
    : source_(source),
      settings_(settings),
      reference_(prepare::without_caches(prepare::without_ml_head(source.model))),
      decisions_(metrics::decisions_of(reference_.graph())),
      parts_(metrics::parts_of(reference_.graph(), decisions_)),
      samples_(spool, policy::kKeptSamples[static_cast<std::size_t>(settings.effort)]),
      total_powers_(parts_.size()) {
  judged_ = ir::value_names(reference_.graph().outputs());
  if (judged_ != ir::value_names(prepare::without_caches(source.model.clone()).graph().outputs())) {
    if (!settings.labels.empty())
      fail_unsupported("labels need the model's own scores, and qfuse cannot run the ops of ai.onnx.ml");
    warnings_.emplace_back("qfuse cannot run the ops of ai.onnx.ml, so the error is that of what goes into them.");
  }
  std::set<std::string> known(judged_.begin(), judged_.end());
  const auto add = [&](const std::string& name) {
    if (known.insert(name).second) judged_.push_back(name);
  };
  for (const metrics::Part& part : parts_) std::ranges::for_each(part.values, add);
  for (const metrics::Decision& decision : decisions_) add(decision.value);
}

ir::Model Survey::as_run(const ir::Model& model) const {
  ir::Model copy = prepare::repeatable(ir::inline_taken_branches(prepare::without_ml_head(model), unreached_));
  metrics::impose(decisions_, copy);
  return copy;
}

std::vector<calibrate::Watch> Survey::missing_statistics(const qdq::Placement& placement) {
  std::vector<calibrate::Watch> watches;
  for (const std::string& name : placement.observed_values()) {
    const auto [entry, is_new] = observations_.statistics.try_emplace(name);
    if (!is_new) continue;
    watches.push_back({name, {}, [&statistics = entry->second](const kernels::Context& context, const Tensor& values) {
                         statistics.add(context, values.values<float>());
                       }});
  }
  return watches;
}

std::vector<std::int64_t> Survey::take_labels(const Tensor& scores, const DataSource& data) {
  if (settings_.labels.empty()) return {};
  std::size_t rows = metrics::top_classes(scores).size();
  if (const std::optional<Batch> batch = data.batch()) rows = rows / batch->size * batch->names.size();
  if (rows == 0) fail_input("labels need a first output with rows of scores");
  if (labels_taken_ + rows > settings_.labels.size())
    fail_input("there are more rows than the {} labels", settings_.labels.size());
  const auto first =
      settings_.labels.begin() + static_cast<std::ptrdiff_t>(std::exchange(labels_taken_, labels_taken_ + rows));
  return {first, first + static_cast<std::ptrdiff_t>(rows)};
}

void Survey::note_shapes(const std::vector<Tensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    std::vector<Shape>& shapes = input_shapes_[source_.model.graph().inputs()[i]->name()];
    if (shapes.empty() || (shapes.size() == 1 && shapes[0] != inputs[i].shape())) shapes.push_back(inputs[i].shape());
  }
}

void Survey::read(DataSource& data, const qdq::Placement& placement, std::vector<calibrate::Watch> others) {
  std::vector<calibrate::Watch> watches = missing_statistics(placement);
  std::ranges::move(others, std::back_inserter(watches));
  const bool may_skim =
      watches.empty() && decisions_.empty() && settings_.labels.empty() && !parts_.empty() &&
      std::cmp_equal(std::ranges::count(parts_, metrics::Part::View::divergence, &metrics::Part::view), parts_.size());
  double elements = 0;
  for (const qdq::Layer& layer : placement.layers) {
    watches.push_back({layer.input().name(),
                       {},
                       [&elements, &fed = was_fed_[layer.name()]](const kernels::Context&, const Tensor& values) {
                         elements += static_cast<double>(values.size());
                         fed |= values.size() > 0;
                       }});
  }
  const ir::Model model = prepare::repeatable(reference_);
  Recorder recorder(model, parts_, decisions_, std::span(judged_).subspan(model.graph().outputs().size()),
                    std::move(watches), engine());
  read_samples(data, model, recorder, may_skim);
  total_work_ = products_ + policy::kElementWork * elements;
  samples_.assign_roles(settings_.effort != Effort::fast);
  warn_of_non_finite();
  // Whoever names a method wants the ranges of the data as it is.
  if (settings_.effort != Effort::fast && settings_.method == Method::automatic) add_variants(model, recorder);
  unreached_ = recorder.executor().unreached_subgraphs();
}

void Survey::read_samples(DataSource& data, const ir::Model& model, Recorder& recorder, bool may_skim) {
  BatchCutter cutter(model, engine(), policy::kWantedPieces);
  Unpadder unpadded(model, engine());
  const ir::Graph& ports = source_.model.graph();  // only with its caches does it show which inputs are the past
  data::DataAudit audit(ports);
  Scenes scenes;
  std::optional<Visit> last_resort;
  bool is_measurable = false;
  std::size_t index = 0;
  std::vector<double> last_powers;
  const auto run = [&](std::vector<Tensor> inputs) {
    // Where every op is rounded, the ranges must hold the padding's values too.
    if (!settings_.runtime().rounds_every_op()) inputs = unpadded(std::move(inputs));
    scene_ = scenes.of(inputs);
    if (may_skim && !samples_.empty() && products_ > policy::kSurveyedWork && is_finite(inputs))
      return samples_.offer(
          {.inputs = std::move(inputs), .powers = last_powers, .scene = scene_.index, .index = index});
    const double start = seconds_now();
    Visit visit = recorder.run(std::move(inputs));
    // The first run packs the weights.
    seconds_per_run_ +=
        (seconds_now() - start - seconds_per_run_) / static_cast<double>(std::max<std::size_t>(runs_, 1));
    last_powers = visit.powers;
    visit.scene = scene_.index;
    visit.index = index;
    const std::vector<Tensor>& outputs = recorder.outputs();
    ++runs_;
    std::ranges::transform(total_powers_, visit.powers, total_powers_.begin(), std::plus());
    products_ += static_cast<double>(recorder.executor().resources().work.floating);
    visit.labels = take_labels(outputs.at(0), data);
    const bool tells =
        std::ranges::any_of(outputs, has_finite_value) || std::ranges::any_of(visit.powers, std::identity());
    is_measurable |= tells;
    // Bad data would spoil every fit and every measurement.
    if (is_finite(outputs) || is_finite(visit.inputs)) return samples_.offer(visit);
    if (!samples_.empty() || !tells) return;
    std::ranges::transform(visit.inputs, visit.inputs.begin(), deep_copy);
    last_resort = std::move(visit);
  };
  const Note note = [&](const std::string& sentence) {
    if (std::ranges::count(warnings_, sentence) == 0) warnings_.push_back(sentence);
  };
  data::TimedSource in_time(
      data, settings_.deadline.part(settings_.effort == Effort::fast ? policy::kOnlyPassTime : policy::kSurveyTime));
  samples_read_ = data::for_each_sample(in_time, "Calibrating", settings_.progress, [&](const Sample& sample) {
    const std::vector<Tensor> inputs = data::fit_sample(ports, data::without_surplus(ports, sample, note));
    audit.add(inputs, data.name());
    note_shapes(inputs);
    cutter.for_each_piece(inputs, run);
    ++index;
  });
  if (labels_taken_ != settings_.labels.size() && !in_time.was_cut())
    fail_input("expected {} labels, one for each row of the first output, found {}", labels_taken_,
               settings_.labels.size());
  if (!is_measurable)
    fail_input("every sample gives outputs that are empty, or all NaN or infinity, so nothing can be measured");
  if (samples_.empty() && last_resort) samples_.offer(*last_resort);
  std::ranges::copy(audit.warnings(), std::back_inserter(warnings_));
}

void Survey::add_variants(const ir::Model& model, Recorder& recorder) {
  const SampleStore::Samples originals =
      samples_.where([](const StoredSample& sample) { return sample.role != StoredSample::Role::copy; });
  // A transformer normalizes each token, and its attention would take the square of the time.
  const bool may_lengthen =
      !source_.has_attention && !settings_.runtime().static_shapes && source_.input_shapes.empty();
  variants_ = Variants(model, engine(), originals, may_lengthen);
  const std::size_t count = std::min(originals.size(), affordable(lean(policy::kVariedSamples)));
  std::size_t done = 0;
  for (const Condition condition : variants_.conditions()) {
    std::vector<Tensor> last_outputs;
    for (const StoredSample* original :
         spread_of(originals, condition == Condition::longer ? count / policy::kLonger + 1 : count)) {
      std::vector<Tensor> inputs = variants_.inputs_for(condition, *original);
      feed_back(variants_.loops(), last_outputs, inputs);
      scene_ = {original->scene, false};
      try {
        const Visit visit = recorder.run(std::move(inputs));
        if (!is_finite(recorder.outputs())) break;
        samples_.add_variant(visit, condition, *original);
      } catch (const InputError&) {
        break;  // the float model cannot take such inputs either
      }
      last_outputs = recorder.outputs();
      if (settings_.progress) settings_.progress("Varying samples", ++done, count * variants_.conditions().size());
    }
  }
}

bool Survey::missed(const ir::Node& node) const {
  const ir::Values& outputs = node.graph().outputs();
  const auto fed = was_fed_.find(node.display_name());
  return (fed != was_fed_.end() && !fed->second) || (!outputs.empty() && unreached_.contains(outputs[0]->name()));
}

void Survey::warn_of_non_finite() {
  const auto tainted =
      std::ranges::find_if(observations_.statistics, [](const auto& each) { return each.second.non_finite() > 0; });
  if (tainted == observations_.statistics.end()) return;
  warnings_.push_back(
      text("\"{}\" held NaN or infinity during calibration. Ranges leave those out, and a quantized "
           "tensor turns them into finite values.",
           tainted->first));
}

void Survey::complete(const qdq::Placement& placement, std::vector<calibrate::Spooled> order,
                      std::vector<calibrate::Watch> others, std::size_t watched) {
  const ir::Model model = as_run(source_.model);
  std::vector<calibrate::Watch> watches = missing_statistics(placement);
  std::erase_if(watches, [&](const calibrate::Watch& watch) { return !model.find_value(watch.name); });
  const bool lacks_statistics = !watches.empty();
  std::vector<std::string> lacking;
  std::ranges::transform(watches, std::back_inserter(lacking), &calibrate::Watch::name);
  if (!lacks_statistics && others.empty()) return;
  bool in_first = true;
  for (calibrate::Watch& other : others) {
    watches.push_back({other.name, other.trailing_axes, [&](const kernels::Context& context, const Tensor& values) {
                         if (in_first) other.see(context, values);
                       }});
  }
  if (order.empty()) {
    order = samples_.for_fitting();
    std::ranges::copy(samples_.held_out(), std::back_inserter(order));
  }
  if (!lacks_statistics) order.resize(watched);
  calibrate::Watcher watcher(model, std::move(watches), engine());
  for (std::size_t done = 0; done < order.size(); ++done) {
    in_first = done < watched;
    watcher.run(get_all(order[done]));
    if (settings_.progress) settings_.progress("Recording", done + 1, order.size());
  }
  for (const std::string& name : lacking) {
    calibrate::Statistics& statistics = observations_.statistics.at(name);
    std::vector<float> missed = extremes_[name];
    std::erase_if(missed, [seen = statistics.bounds()](float value) {
      return !(value < seen.min || value > seen.max) || std::isinf(value);
    });
    if (!missed.empty()) statistics.add(watcher.executor().resources().kernels, missed);
  }
}

void Survey::measure_sensitivity(const qdq::Placement& placement, const calibrate::Equalizer* equalizer) {
  observations_.sensitivities.clear();
  const kernels::Context context(kernels::find_isa(settings_.run.isa), settings_.run.threads);
  std::vector<calibrate::GradientWatch> watches;
  std::unordered_set<const ir::Node*> layers;
  for (const qdq::Layer& layer : placement.layers) layers.insert({layer.node, layer.output().producer()});
  const auto watch = [&](const ir::Value& value, std::optional<std::size_t> trailing_axes) {
    const auto [entry, is_new] = observations_.sensitivities.try_emplace(value.name(), trailing_axes);
    if (!is_new) return;
    watches.push_back({value.name(), rounding_readers(value, placement, layers),
                       [&context, &sensitivity = entry->second](const Tensor& values, const Tensor& gradient) {
                         sensitivity.add(context, values, gradient);
                       }});
  };
  for (const qdq::Layer& layer : placement.layers) {
    watch(layer.output(), layer.trailing_axes());
    watch(layer.input(), layer.trailing_axes());
  }
  for (const qdq::ParamGroup& group : placement.groups)
    watch(*group.measured, equalizer ? equalizer->trailing_axes_of(*group.measured) : std::nullopt);
  watch_gradients(std::move(watches), lean(policy::kGradientSamples));
}

void Survey::watch_gradients(std::vector<calibrate::GradientWatch> watches, policy::SampleBudget budget) {
  std::uint64_t probes = 0;
  std::vector<double> powers;  // that the sample's errors are compared with
  std::vector<calibrate::Seed> seeds;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    for (const std::string& name : parts_[i].values)
      seeds.push_back({name, [&probes, &powers, i, view = parts_[i].view](const Tensor& values) {
                         return metrics::random_probe(view, values, powers[i], ++probes);
                       }});
  }
  const ir::Model model = prepare::differentiable(as_run(source_.model));
  // This pass holds the weights of both directions, and has too few samples to repay larger ones.
  calibrate::Engine plain = engine();
  plain.transforms_floats = false;
  calibrate::Backward backward(model, std::move(seeds), std::move(watches), plain);

  const auto samples = samples_.most_informative(affordable(budget));
  for (std::size_t done = 0; done < samples.size(); ++done) {
    powers = total_powers_;
    for (double& power : powers) power /= static_cast<double>(runs_);
    if (samples[done]->condition != Condition::given) powers = samples_.mean_powers(samples[done]->condition);
    backward.run(get_all(samples[done]->inputs));
    if (settings_.progress) settings_.progress("Measuring sensitivity", done + 1, samples.size());
  }
}

targets::Extents Survey::extents() const {
  ir::Model model = prepare::repeatable(reference_);
  metrics::impose(decisions_, model);
  ir::Values values = model.graph().inputs();
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    std::ranges::copy(node.outputs(), std::back_inserter(values));
    for (const auto& [name, subgraph] : node.subgraphs())
      std::ranges::copy(subgraph->inputs(), std::back_inserter(values));
  });
  std::erase_if(values, [](const ir::Value* value) { return !value || bits_of(value->type.element) == 0; });

  // Through Shape nodes, since the executor may hold a value in another layout.
  runtime::ExecutorOptions options{settings_.run.isa, settings_.run.threads};
  for (const ir::Value* value : values) {
    const ir::Value* shape = model.add_value(value->name() + "_extent", {ElementType::int64});
    model.insert_after_definition(*value, {.op = "Shape", .inputs = {value}, .outputs = {shape}});
    options.observed.push_back(shape->name());
  }
  targets::Extents extents;
  runtime::Executor executor(model, options, [&](std::size_t index, const Tensor& shape) {
    targets::Extent& extent = extents[values[index]->name()];
    extent = {to_vector<std::int64_t>(shape), extent.count + 1};
  });
  for (const StoredSample* sample : spread_of(samples_.given(StoredSample::Role::fitted), 1))
    executor.run(get_all(sample->inputs));
  return extents;
}

policy::SampleBudget Survey::lean(policy::SampleBudget budget) const {
  budget.least =
      std::clamp<double>(runs_for(policy::kHeavyFactor * budget.work), policy::kFewestOfAnyPass, budget.least);
  return budget;
}

std::size_t Survey::affordable(policy::SampleBudget budget) const {
  const double factor = settings_.effort == Effort::best ? policy::kThoroughFactor : 1;
  return in_time(static_cast<std::size_t>(factor * std::clamp(runs_for(budget.work), budget.least, budget.most)),
                 budget);
}

std::size_t Survey::in_time(std::size_t count, policy::SampleBudget budget) const {
  const std::size_t possible = std::min(count, samples_.where([](const StoredSample&) { return true; }).size());
  const std::size_t most = settings_.deadline.most(possible, budget.runs_of_time * seconds_per_run_);
  return most == possible ? count : std::max(most, std::min(count, policy::kFewestOfAnyPass));
}

void Survey::forget(const std::set<std::string>& names) {
  for (const std::string& name : names) {
    observations_.statistics.erase(name);
    extremes_.erase(name);
  }
}

}  // namespace qfuse::pipeline
