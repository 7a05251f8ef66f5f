#include "pipeline/survey.h"

#include "calibrate/gradient/backward.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "core/sequence.h"
#include "data/audit.h"
#include "data/samples.h"
#include "ir/extract.h"
#include "pipeline/unpadder.h"
#include "prepare/copies.h"

namespace qfuse::pipeline {
namespace {

bool is_finite(const std::vector<Tensor>& tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& tensor) {
    return !is_floating(tensor.type()) || all_finite(converted(tensor, ElementType::float32));
  });
}

bool has_finite_value(const Tensor& tensor) {
  return !is_floating(tensor.type()) ||
         std::ranges::any_of(to_vector<float>(tensor), [](float value) { return std::isfinite(value); });
}

/// Results up to this size are kept with each sample, which spares the judge a float run.
constexpr std::size_t kMostResultBytes = std::size_t{128} << 10;

/// Nothing if they are too large, or if one is missing or no plain tensor.
std::vector<Tensor> results_to_keep(std::vector<Tensor> outputs, const std::vector<Tensor>& others) {
  outputs.insert(outputs.end(), others.begin(), others.end());
  std::size_t bytes = 0;
  for (const Tensor& tensor : outputs) {
    if (bits_of(tensor.type()) == 0) return {};
    bytes += tensor.byte_size();
    if (bytes > kMostResultBytes) return {};
  }
  return outputs;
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
      decisions_(metrics::decisions_of(source.model.graph())),
      parts_(metrics::parts_of(source.model.graph(), decisions_)),
      samples_(spool, policy::kKeptSamples[static_cast<std::size_t>(settings.effort)], settings.effort != Effort::fast),
      total_powers_(parts_.size()) {
  for (const ir::Value* output : source.model.graph().outputs()) judged_.push_back(output->name());
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(judged_, name) == 0) judged_.push_back(name);
  };
  for (const metrics::Part& part : parts_) std::ranges::for_each(part.values, add);
  for (const metrics::Decision& decision : decisions_) add(decision.value);
}

ir::Model Survey::as_run(const ir::Model& model) const {
  ir::Model copy = prepare::repeatable(ir::inline_taken_branches(model, unreached_));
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

void Survey::read(DataSource& data, const qdq::Placement& placement, std::vector<calibrate::Watch> others) {
  std::vector<calibrate::Watch> watches = missing_statistics(placement);
  std::ranges::move(others, std::back_inserter(watches));
  for (const qdq::Layer& layer : placement.layers) {
    watches.push_back({layer.input().name(), {}, [this](const kernels::Context&, const Tensor& values) {
                         total_work_ += policy::kElementWork * static_cast<double>(values.size());
                       }});
  }
  std::vector<double> powers(parts_.size());
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    for (const std::string& name : parts_[i].values) {
      watches.push_back({name, 0, [&powers, i, view = parts_[i].view](const kernels::Context&, const Tensor& values) {
                           powers[i] += metrics::signal_power(view, values);
                         }});
    }
  }
  std::vector<Tensor> decided(decisions_.size());
  for (std::size_t i = 0; i < decisions_.size(); ++i) {
    watches.push_back({decisions_[i].value, 0,
                       [&kept = decided[i]](const kernels::Context&, const Tensor& values) { kept = values.clone(); }});
  }
  const std::span<const std::string> inner_names = std::span(judged_).subspan(source_.model.graph().outputs().size());
  std::vector<Tensor> inner(inner_names.size());
  for (std::size_t i = 0; i < inner.size(); ++i) {
    watches.push_back({inner_names[i], 0, [&kept = inner[i]](const kernels::Context&, const Tensor& values) {
                         kept = values.byte_size() <= kMostResultBytes ? values.clone() : Tensor();
                       }});
  }
  const ir::Model model = prepare::repeatable(source_.model);
  calibrate::Watcher watcher(model, std::move(watches), engine());
  Unpadder unpadded(model, engine());
  data::DataAudit audit(model.graph());
  std::vector<Tensor> last_resort;
  samples_read_ = data::for_each_sample(data, "Calibrating", settings_.progress, [&](const Sample& sample) {
    std::vector<Tensor> inputs = data::fit_sample(model.graph(), sample);
    audit.add(inputs, data.name());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      std::vector<Shape>& shapes = input_shapes_[model.graph().inputs()[i]->name()];
      if (shapes.empty() || (shapes.size() == 1 && shapes[0] != inputs[i].shape())) shapes.push_back(inputs[i].shape());
    }
    // Where every op is rounded, the ranges must hold the padding's values too.
    if (!settings_.runtime().rounds_every_op()) inputs = unpadded(std::move(inputs));
    std::ranges::fill(powers, 0);
    const std::vector<Tensor> outputs = watcher.run(inputs);
    std::ranges::transform(total_powers_, powers, total_powers_.begin(), std::plus());
    total_work_ += static_cast<double>(watcher.executor().resources().work.floating);
    std::vector<std::int64_t> labels = take_labels(outputs.at(0), data);
    inputs.insert(inputs.end(), decided.begin(), decided.end());
    // Bad data would spoil every fit and every measurement.
    if (is_finite(outputs) || is_finite(inputs)) {
      samples_.offer(inputs, powers, std::move(labels), results_to_keep(outputs, inner));
    } else if (samples_.all().empty() && std::ranges::any_of(outputs, has_finite_value)) {
      std::ranges::transform(inputs, inputs.begin(), deep_copy);
      last_resort = std::move(inputs);
    }
  });
  if (labels_taken_ != settings_.labels.size())
    fail_input("expected {} labels, one for each row of the first output, found {}", labels_taken_,
               settings_.labels.size());
  if (samples_.all().empty() && last_resort.empty())
    fail_input("every sample holds NaN or infinity and gives no finite output, so nothing can be measured");
  if (samples_.all().empty()) samples_.offer(last_resort, powers, {});
  unreached_ = watcher.executor().unreached_subgraphs();
  warnings_ = audit.warnings();
  warn_of_non_finite();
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

void Survey::complete(const qdq::Placement& placement, std::span<const calibrate::Spooled> first,
                      std::vector<calibrate::Watch> others) {
  const ir::Model model = as_run(source_.model);
  std::vector<calibrate::Watch> watches = missing_statistics(placement);
  std::erase_if(watches, [&](const calibrate::Watch& watch) { return !model.find_value(watch.name); });
  const bool lacks_statistics = !watches.empty();
  if (!lacks_statistics && others.empty()) return;
  bool in_first = true;
  for (calibrate::Watch& other : others) {
    watches.push_back({other.name, other.trailing_axes, [&](const kernels::Context& context, const Tensor& values) {
                         if (in_first) other.see(context, values);
                       }});
  }
  std::vector<calibrate::Spooled> order(first.begin(), first.end());
  if (lacks_statistics && first.empty()) order = samples_.for_fitting();
  if (lacks_statistics) std::ranges::copy(samples_.held_out(), std::back_inserter(order));
  calibrate::Watcher watcher(model, std::move(watches), engine());
  for (std::size_t done = 0; done < order.size(); ++done) {
    in_first = done < first.size();
    watcher.run(get_all(order[done]));
    if (settings_.progress) settings_.progress("Recording", done + 1, order.size());
  }
}

void Survey::measure_sensitivity(const qdq::Placement& placement, const calibrate::Equalizer* equalizer) {
  observations_.sensitivities.clear();
  std::vector<calibrate::GradientWatch> watches;
  std::unordered_set<const ir::Node*> layers;
  for (const qdq::Layer& layer : placement.layers) layers.insert({layer.node, layer.output().producer()});
  const auto watch = [&](const ir::Value& value, std::optional<std::size_t> trailing_axes) {
    const auto [entry, is_new] = observations_.sensitivities.try_emplace(value.name(), trailing_axes);
    if (!is_new) return;
    watches.push_back({value.name(), rounding_readers(value, placement, layers),
                       [&sensitivity = entry->second](const Tensor& values, const Tensor& gradient) {
                         sensitivity.add(values, gradient);
                       }});
  };
  for (const qdq::Layer& layer : placement.layers) {
    watch(layer.output(), layer.trailing_axes());
    watch(layer.input(), layer.trailing_axes());
  }
  for (const qdq::ParamGroup& group : placement.groups)
    watch(*group.measured, equalizer ? equalizer->trailing_axes_of(*group.measured) : std::nullopt);

  std::uint64_t probes = 0;
  std::vector<calibrate::Seed> seeds;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const double power = total_powers_[i] / static_cast<double>(samples_read_);
    for (const std::string& name : parts_[i].values)
      seeds.push_back({name, [&probes, power, view = parts_[i].view](const Tensor& values) {
                         return metrics::random_probe(view, values, power, ++probes);
                       }});
  }
  const ir::Model model = as_run(source_.model);
  calibrate::Backward backward(model, std::move(seeds), std::move(watches), engine());

  const auto samples = samples_.most_informative(affordable(policy::kGradientSamples));
  for (std::size_t done = 0; done < samples.size(); ++done) {
    backward.run(get_all(samples[done]));
    if (settings_.progress) settings_.progress("Measuring sensitivity", done + 1, samples.size());
  }
}

std::size_t Survey::affordable(policy::SampleBudget budget) const {
  const double factor = settings_.effort == Effort::best ? policy::kThoroughFactor : 1;
  return static_cast<std::size_t>(factor * std::clamp(runs_for(budget.work), budget.least, budget.most));
}

void Survey::forget(const std::set<std::string>& names) {
  for (const std::string& name : names) observations_.statistics.erase(name);
}

}  // namespace qfuse::pipeline
