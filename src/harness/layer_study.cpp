#include "harness/layer_study.h"

#include <numeric>

#include "core/element_type.h"
#include "harness/advice.h"
#include "harness/weight_error.h"
#include "qdq/dynamic.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::harness {
namespace {

// A histogram shows the quantizer's range, and a margin on either side.
constexpr int kRangeBins = 40, kMarginBins = 10, kBins = kRangeBins + 2 * kMarginBins;

double bin_width(Range range) { return (static_cast<double>(range.max) - range.min) / kRangeBins; }

/// Returns how many values lie so far outside the range that it is not just rounding.
std::uint64_t count_values(const Tensor& tensor, Range range, double step, std::vector<std::uint64_t>& histogram) {
  histogram.resize(kBins);
  const double per_bin = 1 / bin_width(range), low = range.min - step / 2, high = range.max + step / 2;
  std::uint64_t clipped = 0;
  for (const double value : tensor.values<float>()) {
    const bool outside = !(value >= low && value <= high);
    const double bin = (value - range.min) * per_bin;
    const double kept = outside ? bin : std::clamp(bin, 0.0, kRangeBins - 1.0);
    ++histogram[kept > -kMarginBins ? static_cast<int>(std::min(kept + kMarginBins, kBins - 1.0)) : 0];
    clipped += outside ? 1 : 0;
  }
  return clipped;
}

std::size_t samples_that_fit(const Trace& trace) {
  constexpr std::size_t kMostSamples = 8, kMostBytes = std::size_t{256} << 20;
  std::size_t bytes = 1;
  for (const auto& [value, tensor] : trace) bytes += tensor.size() * sizeof(float);
  return std::clamp<std::size_t>(kMostBytes / bytes, 1, kMostSamples);
}

void rank_by_damage(std::vector<LayerError>& layers) {
  const auto counted_noise = [](const LayerError& layer) {
    return layer.repeats ? 0 : metrics::noise_ratio(layer.alone_sqnr_db);
  };
  std::vector<LayerError*> order;
  double total = 0;
  for (LayerError& layer : layers) {
    order.push_back(&layer);
    total += counted_noise(layer);
  }
  std::ranges::stable_sort(order, {}, &LayerError::alone_sqnr_db);
  for (std::size_t i = 0; i < order.size(); ++i) {
    order[i]->rank = i + 1;
    order[i]->damage_percent = total > 0 ? 100 * counted_noise(*order[i]) / total : 0;
  }
}

/// The executor's steps keep the names of the nodes that they were fused from, or else of their results.
std::optional<double> take_time(const Layer& layer, const Links& links, std::map<std::string, double>& times) {
  const ir::Value& value = layer.computed ? *layer.computed : layer.quantizer->input();
  std::vector<const ir::Node*> nodes{value.producer()};
  if (layer.computed) nodes.push_back(links.at(layer.computed).origin.weighted);
  if (layer.quantizer) std::ranges::copy(layer.quantizer->nodes, std::back_inserter(nodes));
  nodes.push_back(layer.node);
  std::optional<double> total;
  for (const ir::Node* node : nodes) {
    if (!node) continue;
    if (const auto time = times.extract(node->display_name())) total = total.value_or(0) + time.mapped();
  }
  return total;
}

void warn_of_gaps(const Simulation& candidate, const Links& links, std::vector<std::string>& warnings) {
  std::size_t inner = 0;
  std::unordered_set<const ir::Value*> unmatched;
  ir::for_each_node(candidate.graph(), [&](const ir::Node& node) {
    if (&node.graph() != &candidate.graph() && qdq::is_quantize(node)) ++inner;
    const Quantizer* quantizer = candidate.quantizer_ending_in(&node);
    if (quantizer && !links.contains(&quantizer->input()) && !qdq::token_peaks_of(quantizer->input()))
      unmatched.insert(&quantizer->integers());
  });
  if (inner > 0)
    warnings.push_back(text("quantized tensors inside subgraphs ({}) count toward the node that holds them", inner));
  if (!unmatched.empty()) {
    warnings.push_back(text("quantized tensors that match none of the reference's ({}) count toward the next layer",
                            unmatched.size()));
  }
}

}  // namespace

LayerStudy::LayerStudy(Interpreter& reference, ir::Model candidate, const CompareOptions& options)
    : reference_(reference),
      candidate_(std::move(candidate), options.run),
      wanted_damage_samples_(options.damage_samples),
      progress_(options.progress) {}

void LayerStudy::add(const std::vector<Tensor>& inputs) {
  if (matched_) return measure(inputs);
  if (held_.empty()) samples_to_hold_ = samples_that_fit(reference_.run(inputs));
  std::ranges::transform(inputs, std::back_inserter(held_.emplace_back()), &Tensor::clone);
  if (held_.size() == samples_to_hold_) match();
}

void LayerStudy::match() {
  links_ = match_tensors(reference_, candidate_, held_);
  layers_ = find_layers(candidate_, links_);
  totals_.resize(layers_.size());
  matched_ = true;
  for (const std::vector<Tensor>& inputs : std::exchange(held_, {})) measure(inputs);
}

void LayerStudy::run_on_exact_inputs(const std::vector<Tensor>& inputs, Pass& pass) {
  pass.exact = candidate_.interpreter().start(inputs);
  for (const ir::Node& node : candidate_.graph().nodes()) {
    candidate_.interpreter().run(node, pass.exact);
    for (const ir::Value* output : node.outputs()) {
      const auto link = links_.find(output);
      if (link == links_.end()) continue;
      Tensor& tensor = pass.exact.at(output);
      if (link->second.origin.lossy || candidate_.quantizer_ending_in(&node)) pass.own[output] = tensor;
      tensor = link->second.exact(tensor, pass.reference);
    }
  }
}

Tensor LayerStudy::local_result(const Layer& layer, const Pass& pass) {
  if (!layer.computed || !layer.quantizer) return pass.own.at(&layer.result());
  Trace trace{{layer.computed, pass.own.at(layer.computed)}};
  for (const auto* nodes : {&layer.clamps, &layer.quantizer->nodes}) {
    for (const ir::Node* node : *nodes) candidate_.interpreter().run(*node, trace, pass.exact);
  }
  return trace.at(&layer.result());
}

void LayerStudy::measure(const std::vector<Tensor>& inputs) {
  Pass pass{reference_.run(inputs)};
  const auto add_error = [&](metrics::Deviation& deviation, const Layer& layer, const Tensor& tensor) {
    const Link& link = links_.at(&layer.result());
    deviation.add(pass.reference.at(link.reference), link.map.backward(tensor));
  };
  {
    const Trace actual = candidate_.interpreter().run(inputs);
    for (std::size_t i = 0; i < layers_.size(); ++i)
      add_error(totals_[i].accumulated, layers_[i], actual.at(&layers_[i].result()));
  }
  run_on_exact_inputs(inputs, pass);
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    add_error(totals_[i].local, layers_[i], local_result(layers_[i], pass));
    const Quantizer* quantizer = layers_[i].quantizer;
    if (!quantizer || !quantizer->range || !quantizer->params) continue;
    totals_[i].clipped += count_values(pass.exact.at(&quantizer->output()), *quantizer->range,
                                       quantizer->params->scale(), totals_[i].histogram);
  }
  ++samples_;
  trace_damage(pass);
}

double LayerStudy::Totals::noise() const {
  if (!traced_instead)
    return metrics::noise_ratio(weights_alone.sqnr_db()) + metrics::noise_ratio(rounding_alone.sqnr_db());
  const double own = metrics::noise_ratio(local.sqnr_db()),
               other = metrics::noise_ratio(traced_instead->local.sqnr_db());
  return traced_instead->noise() * (own < other ? own / other : 1);
}

bool LayerStudy::Effort::allows_another(double work_allowed) const {
  return samples == 0 || work + work / static_cast<double>(samples) <= work_allowed;
}

/// Cuts the layers into as many stretches as can be traced, and takes the one with the worst local error from each.
void LayerStudy::choose_traced() {
  const std::size_t count = layers_.size();
  const std::size_t stretches = wanted_damage_samples_ ? count : std::min(count, reference_.affordable_runs());
  for (std::size_t i = 0; i < stretches; ++i) {
    const std::span stretch(totals_.data() + i * count / stretches, totals_.data() + (i + 1) * count / stretches);
    Totals& worst = *std::ranges::min_element(stretch, {}, [](const Totals& each) { return each.local.sqnr_db(); });
    for (Totals& each : stretch) each.traced_instead = &each == &worst ? nullptr : &worst;
    traced_.push_back(&worst - totals_.data());
  }
}

void LayerStudy::trace_damage(const Pass& pass) {
  constexpr double kWorkOnAll = 6e11, kWorkOnWorst = 5e11;  // each about a quarter of a minute on one core
  if (traced_.empty()) choose_traced();
  std::vector<std::size_t> chosen = traced_;
  if (wanted_damage_samples_ ? on_all_.samples < *wanted_damage_samples_ : on_all_.allows_another(kWorkOnAll))
    return measure_damage(pass, chosen, on_all_);
  if (wanted_damage_samples_ || !on_worst_.allows_another(kWorkOnWorst)) return;
  // A few samples tell the harmless layers from the others, but not the order of those.
  std::ranges::stable_sort(chosen, std::greater(), [&](std::size_t i) { return totals_[i].noise(); });
  chosen.resize((chosen.size() + 4) / 5);
  measure_damage(pass, chosen, on_worst_);
}

void LayerStudy::measure_damage(const Pass& pass, std::span<const std::size_t> chosen, Effort& effort) {
  const double work_before = reference_.work();
  const auto inject = [&](const ir::Value& value, const Spared& spared, metrics::OutputDeviation& damage) {
    const Link& link = links_.at(&value);
    const Tensor& exact = pass.reference.at(link.reference);
    const Tensor own = link.map.backward(pass.own.at(&value));
    const std::optional<Trace> changed =
        own.size() == exact.size() && own.type() == exact.type()
            ? reference_.outputs_with(pass.reference, *link.reference, own.reshaped(exact.shape()), spared)
            : std::nullopt;
    if (!changed) return damage.add(reference_.outputs(pass.reference), {});
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): each output has its own sums
    for (const auto& [output, tensor] : *changed)
      damage.add(reference_.output_index(*output), pass.reference.at(output), tensor);
  };
  const std::string stage = text("Tracing damage, sample {}", samples_);
  for (std::size_t done = 0; const std::size_t i : chosen) {
    const Layer& layer = layers_[i];
    if (layer.computed) inject(*layer.computed, {}, totals_[i].weights_alone);
    if (layer.quantizer) inject(layer.quantizer->output(), layer.spared, totals_[i].rounding_alone);
    if (progress_) progress_(stage, ++done, chosen.size());
  }
  ++effort.samples;
  effort.work += reference_.work() - work_before;
}

LayerError LayerStudy::describe(const Layer& layer, const Totals& totals) {
  const Link& link = links_.at(&layer.result());
  LayerError error{.name = layer.node ? layer.node->display_name() : link.reference->name(),
                   .op = layer.node ? layer.node->op() : "Input",
                   .tensor = link.reference->name(),
                   .quantized_tensor = layer.quantizer ? layer.quantizer->integers().name() : "",
                   .local_sqnr_db = totals.local.sqnr_db(),
                   .accumulated_sqnr_db = totals.accumulated.sqnr_db(),
                   .repeats = layer.repeats,
                   .rescaled = !link.map.is_identity()};
  if (layer.computed) {
    const Origin& origin = links_.at(layer.computed).origin;
    const auto is_rescaled = [&](const ir::Value* source) { return !links_.at(source).map.is_identity(); };
    if (layer.node && origin.weighted) {
      error.weight_sqnr_db = weight_sqnr_db(*layer.node, *origin.weighted, candidate_,
                                            error.rescaled || std::ranges::any_of(origin.sources, is_rescaled));
    }
    if (!totals.traced_instead) error.weights_alone_sqnr_db = totals.weights_alone.sqnr_db();
  }
  if (layer.quantizer && !totals.traced_instead) error.rounding_alone_sqnr_db = totals.rounding_alone.sqnr_db();
  error.alone_sqnr_db = -10 * std::log10(totals.noise());
  if (const std::optional<Range> range = layer.quantizer ? layer.quantizer->range : std::nullopt) {
    const double count = std::accumulate(totals.histogram.begin(), totals.histogram.end(), 0.0);
    const double margin = kMarginBins * bin_width(*range);
    error.range = {
        range->min,       range->max,          100 * static_cast<double>(totals.clipped) / std::max(count, 1.0),
        totals.histogram, range->min - margin, range->max + margin};
  }
  return error;
}

void LayerStudy::finish(Comparison& comparison) {
  if (!held_.empty()) match();
  std::map<std::string, double> times;
  for (const NodeTime& time : comparison.candidate.node_times) times[time.name] += time.milliseconds;
  std::vector<LayerError> errors;
  std::vector<Remedy> remedies;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    LayerError& error = errors.emplace_back(describe(layers_[i], totals_[i]));
    error.milliseconds = take_time(layers_[i], links_, times);
    std::ranges::move(remedies_for(layers_[i], links_, error), std::back_inserter(remedies));
  }
  rank_by_damage(errors);
  comparison.layers = std::move(errors);
  comparison.layer_samples = samples_;
  comparison.damage_samples = on_all_.samples;
  comparison.worst_damage_samples = on_all_.samples + on_worst_.samples;
  comparison.advice = advise(std::move(remedies));
  warn_of_gaps(candidate_, links_, comparison.warnings);
  if (traced_.size() < layers_.size()) {
    comparison.warnings.push_back(
        text("only {} of the {} layers were traced to the outputs, and the others' damage is estimated from those; "
             "--damage-samples 1 traces all",
             traced_.size(), layers_.size()));
  }
}

}  // namespace qfuse::harness
