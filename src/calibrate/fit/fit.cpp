#include "calibrate/fit/fit.h"

#include "calibrate/fit/residual_adds.h"
#include "calibrate/fit/stepper.h"
#include "core/shape.h"
#include "ir/names.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::calibrate {
namespace {

/// As far as a bounded matrix holds them. A group has few weights to fit, and there may be a thousand groups.
/// A filter with several taps is fitted in short stretches, which need fewer patches.
std::int64_t wanted_places(const qdq::Layer& layer, bool thorough) {
  const std::int64_t effort = thorough ? 4 : 1, channels = layer.layout.channels;
  const std::int64_t length = static_cast<std::int64_t>(layer.weight().size()) / channels;
  const std::int64_t most_elements = effort << 25;
  const std::int64_t ungrouped = !thorough && has_several_taps(layer) ? 4096 : 8192;
  return std::min(effort * (layer.groups() > 1 ? 2048 : ungrouped),
                  most_elements / (length * layer.groups() + channels) + 1);
}

bool same_shape(const ir::Value& left, const ir::Value& right) {
  const auto same = [](const ir::Dim& a, const ir::Dim& b) { return a.size == b.size; };
  return left.type.shape && right.type.shape && std::ranges::equal(*left.type.shape, *right.type.shape, same);
}

/// Shows a value as the integers behind it, if it has any.
void compute(Stepper& stepper, const ir::Value& value, FunctionRef<void(std::size_t, const Activation&)> visit) {
  const ir::Node* dequantize = qdq::dequantize_of(&value);
  const std::optional<QuantParams> params = qdq::activation_params(dequantize);
  stepper.compute(params ? *dequantize->input(0) : value,
                  [&](std::size_t sample, const Tensor& values) { visit(sample, {values, params}); });
}

}  // namespace

std::vector<Watch> Fit::record(std::span<const qdq::Layer> layers) {
  constexpr double kMostElements = 1 << 29;  // of all targets, which go to the spool
  double elements = 1;
  for (const qdq::Layer& layer : layers) {
    if (can_be_fitted(layer)) elements += static_cast<double>(wanted_places(layer, thorough_) * layer.layout.channels);
  }
  std::vector<Watch> watches;
  if (layers.empty()) return watches;
  const ResidualAdds adds(layers[0].node->graph());
  for (const qdq::Layer& layer : layers) {
    if (!can_be_fitted(layer)) continue;
    const double places =
        static_cast<double>(wanted_places(layer, thorough_)) * std::min(1.0, kMostElements / elements);
    const Targets empty(spool_, divide_up(static_cast<std::int64_t>(places) + 1, static_cast<std::int64_t>(fitted_)));
    std::optional<ir::Use> addend = adds.addend_of(layer);
    if (addend && (addend->node->name().empty() || !same_shape(*addend->node->input(addend->index), layer.output())))
      addend.reset();
    const Recording recording{empty, addend ? addend->node->name() : "", addend ? addend->index : 0};
    Targets& targets = recordings_.insert_or_assign(layer.name(), recording).first->second.targets;
    watches.push_back({(addend ? *addend->node->output() : layer.output()).name(), layer.trailing_axes(),
                       [&targets](const kernels::Context&, const Tensor& output) { targets.add(output); }});
  }
  return watches;
}

std::map<std::string, FittedLayer> Fit::run(ir::Model& model, const std::map<std::string, Request>& requests,
                                            FunctionRef<void(std::size_t)> done) const {
  kernels::Context context(kernels::find_isa(engine_.isa), engine_.threads);
  Stepper stepper(model, samples_, spool_, engine_);
  qdq::WeightInserter inserter(model);
  std::map<std::string, FittedLayer> results;
  const auto nodes = ir::nodes_by_name(model.graph());
  std::size_t count = 0;
  for (qdq::Layer& layer : qdq::find_layers(model.graph())) {
    const auto request = requests.find(layer.name());
    if (request == requests.end() || &layer.node->graph() != &model.graph()) continue;
    layer.treatment = request->second.treatment;
    std::optional<FittedLayer> fitted;
    if (const auto found = recordings_.find(layer.name()); found != recordings_.end()) {
      const auto& [targets, add, addend] = found->second;
      Patches patches(context, layer, targets, 0, fitted_), checks(context, layer, targets, fitted_, samples_.size());
      const auto side_of = [&](std::size_t sample) -> Patches& { return sample < fitted_ ? patches : checks; };
      compute(stepper, layer.input(),
              [&](std::size_t sample, const Activation& input) { side_of(sample).add_input(sample, input); });
      bool usable = true;
      if (!add.empty()) {
        compute(stepper, *nodes.at(add)->input(addend), [&](std::size_t sample, const Activation& values) {
          usable &= side_of(sample).subtract(sample, values);
        });
      }
      patches.finish();
      checks.finish();
      if (usable) fitted = fit_layer(context, layer, patches, checks, request->second.format, thorough_);
    }
    if (fitted) results.emplace(layer.name(), *fitted);
    inserter.insert(layer, fitted ? fitted->plan : round_to_nearest(context, layer, request->second.format));
    done(++count);
  }
  return results;
}

}  // namespace qfuse::calibrate
