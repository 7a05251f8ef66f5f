#include "pipeline/guard/costs.h"

namespace qfuse::pipeline {
namespace {

double weights_in(const qdq::Layer& layer) { return static_cast<double>(layer.weight().size()); }

double widening_bytes(ElementType from, ElementType to, const qdq::Layer& layer) {
  const double weights = weights_in(layer);
  return formats::WeightFormat{to}.bytes(weights) - formats::WeightFormat{from}.bytes(weights);
}

/// Nodes that share a weight are one layer, applied several times.
double layers_in(const qdq::Layer& layer) { return 1 / static_cast<double>(layer.node->input(1)->uses().size()); }

}  // namespace

CostModel::CostModel(const Evidence& evidence) : evidence_(evidence), times_(evidence.settings.runtime().costs) {
  for (const qdq::Layer& layer : evidence_.placement.layers) {
    total_work_ += work_of(layer);
    total_bytes_ += evidence_.format_of(layer).bytes(weights_in(layer));
  }
}

double CostModel::work_of(const qdq::Layer& layer) const {
  const calibrate::Sensitivity* output = evidence_.observations.sensitivity_of(layer.output());
  const double pixels = output ? output->elements() / static_cast<double>(layer.layout.channels) : 1;
  return pixels * weights_in(layer);
}

/// Of the time of `count` layers. One with little arithmetic still costs its memory traffic.
double CostModel::time_share(const qdq::Layer& layer, double count) const {
  return (work_of(layer) / total_work_ + 1 / count) / 2;
}

bool CostModel::stays_float(const qdq::Layer& layer) const {
  return layer.node->is("ConvTranspose") && !evidence_.settings.runtime().integer_conv_transpose;
}

bool CostModel::is_on_integers(const qdq::Layer& layer) const {
  return layer.treatment < Treatment::relaxed && !stays_float(layer);
}

/// From 8 bits to 16 where the target folds weights, and else to 32.
double CostModel::excluding_bytes(const qdq::Layer& layer) const {
  return (evidence_.settings.folds_weights() ? 1 : 3) * weights_in(layer);
}

Knob CostModel::treatments(const qdq::Layer* layer) const {
  const auto count = static_cast<double>(evidence_.placement.layers.size());
  Knob knob;
  if (!layer) {
    knob.costs.assign(std::size(times_.added_time), {times_.plain_op / count});
    knob.costs[0] = {};
    return knob;
  }
  const std::size_t current = level_of(layer->treatment);
  const double share = time_share(*layer, count) * (stays_float(*layer) ? times_.float_layer : 1);
  for (std::size_t level = 0; level < std::size(times_.added_time); ++level) {
    const std::size_t timed =
        std::min(level, evidence_.settings.folds_weights() ? level_of(Treatment::relaxed) : level);
    const double time = timed <= current ? 0 : share * (times_.added_time[timed] - times_.added_time[current]);
    const double bytes = level == level_of(Treatment::excluded) ? excluding_bytes(*layer) : 0;
    knob.costs.push_back({time + bytes / total_bytes_,
                          level >= level_of(Treatment::relaxed) && is_on_integers(*layer) ? layers_in(*layer) : 0,
                          bytes});
  }
  return knob;
}

/// The node then takes about twice its time.
Knob CostModel::wider_activations(const qdq::Layer* layer) const {
  const double count = static_cast<double>(evidence_.placement.layers.size()) + 1;
  return {{{}, {.overhead = layer ? time_share(*layer, count) : times_.plain_op / count}}};
}

Knob CostModel::wider_weights(const qdq::Layer& layer, ElementType type) const {
  const double bytes = widening_bytes(evidence_.format_of(layer).type, type, layer);
  return {{{}, {.overhead = bytes / total_bytes_, .bytes = bytes}}};
}

Cost CostModel::budget(bool cheap_only) const {
  constexpr double kSlack = 1e-6;                // for sums of fractions of layers
  double count = 0, on_integers = 0, spent = 0;  // the bytes are those of layers that were widened before
  for (const qdq::Layer& layer : evidence_.placement.layers) {
    count += layers_in(layer);
    on_integers += is_on_integers(layer) ? layers_in(layer) : 0;
    const qdq::NodeChoice choice = evidence_.choice_of(*layer.node);
    if (choice.weights && !choice.pinned) spent += widening_bytes(evidence_.settings.weights, *choice.weights, layer);
  }
  double bytes = std::max((total_bytes_ - spent) * evidence_.settings.growth() - spent, 0.0);
  const auto is_narrow = [&](const qdq::Layer& layer) { return evidence_.is_narrow(layer); };
  if (!cheap_only && std::ranges::none_of(evidence_.placement.layers, is_narrow)) bytes = INFINITY;
  if (cheap_only) return {INFINITY, 0, bytes};
  return {INFINITY, std::max(on_integers - std::ceil(evidence_.settings.min_integer * count - kSlack), 0.0) + kSlack,
          bytes};
}

}  // namespace qfuse::pipeline
