#include "calibrate/fit/fit.h"

#include "calibrate/fit/residual_adds.h"
#include "calibrate/fit/stepper.h"
#include "core/content.h"
#include "core/noise.h"
#include "core/shape.h"
#include "ir/names.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::calibrate {
namespace {

/// As far as a bounded matrix holds them. A group has few weights to fit, and there may be a thousand groups.
/// A filter with several taps is fitted in short stretches, which need fewer patches.
std::int64_t wanted_places(const qdq::Layer& layer, Care care) {
  struct Places {
    std::int64_t grouped, with_taps, plain, elements;
  };
  static constexpr Places kByCare[] = {
      {512, 2048, 4096, 1 << 25}, {2048, 4096, 8192, 1 << 25}, {8192, 32768, 32768, 1 << 27}};
  const Places& most = kByCare[static_cast<std::size_t>(care)];
  const std::int64_t channels = layer.layout.channels,
                     length = static_cast<std::int64_t>(layer.weight().size()) / channels;
  const std::int64_t ungrouped = has_several_taps(layer) ? most.with_taps : most.plain;
  return std::min(layer.groups() > 1 ? most.grouped : ungrouped,
                  most.elements / (length * layer.groups() + channels) + 1);
}

bool same_shape(const ir::Value& left, const ir::Value& right) {
  const auto same = [](const ir::Dim& a, const ir::Dim& b) { return a.size == b.size; };
  return left.type.shape && right.type.shape && std::ranges::equal(*left.type.shape, *right.type.shape, same);
}

/// Shows a value that a layer reads or adds to, as the integers behind it if it has any.
void compute(Stepper& stepper, const qdq::Layer& layer, const ir::Value& value,
             FunctionRef<void(std::size_t, const Activation&)> visit) {
  const ir::Node* dequantize = qdq::dequantize_of(&value);
  const std::optional<QuantParams> params = qdq::activation_params(dequantize);
  stepper.compute(
      params ? *dequantize->input(0) : value,
      [&](std::size_t sample, const Tensor& values) { visit(sample, {values, params}); },
      layer.is_matrix() ? 0 : layer.weight().rank());
}

using Lineages = std::unordered_map<const ir::Value*, std::uint64_t>;

/// For each value, a hash of all that it is computed from. The models of one fit differ only in what is inserted, and
/// in the requests, so a node's attributes and a requested layer's weight go without saying.
Lineages lineages_of(const ir::Graph& graph, const std::map<std::string, Fit::Request>& requests) {
  Lineages lineages;
  for (const ir::Node& outer : graph.nodes()) {
    std::uint64_t hash = 0;
    const auto add = [&](const ir::Node& node) {
      const auto request = requests.find(node.display_name());
      std::string words = node.op();
      if (request != requests.end()) {
        const auto& [format, treatment] = request->second;
        words += text("{} {} {} {} {} {} {} {}", format.type, format.per_channel, format.seven_bits, format.paired,
                      format.block_size, format.used_bits, format.symmetric, name_of(treatment));
      }
      hash = scrambled(hash, std::hash<std::string>{}(words));
      for (const ir::Value* input : node.inputs()) {
        if (!input || (request != requests.end() && input == node.input(1))) continue;
        hash = input->constant() ? with_content(hash, *input->constant()) : scrambled(hash, lineages[input]);
      }
    };
    add(outer);
    for (const auto& [name, subgraph] : outer.subgraphs()) ir::for_each_node(*subgraph, add);
    for (const ir::Value* output : outer.outputs()) lineages[output] = hash = scrambled(hash, 0);
  }
  return lineages;
}

}  // namespace

std::vector<Watch> Fit::record(std::span<const qdq::Layer> layers) {
  constexpr double kMostElements = 1 << 29;  // of all targets, which go to the spool
  double elements = 1;
  for (const qdq::Layer& layer : layers) {
    if (can_be_fitted(layer)) elements += static_cast<double>(wanted_places(layer, care_) * layer.layout.channels);
  }
  std::vector<Watch> watches;
  if (layers.empty()) return watches;
  const ResidualAdds adds(layers[0].node->graph());
  for (const qdq::Layer& layer : layers) {
    if (!can_be_fitted(layer)) continue;
    const double places = static_cast<double>(wanted_places(layer, care_)) * std::min(1.0, kMostElements / elements);
    const Targets empty(spool_, divide_up(static_cast<std::int64_t>(places) + 1, static_cast<std::int64_t>(fitted_)));
    std::optional<ir::Use> addend = adds.addend_of(layer);
    if (addend && (addend->node->name().empty() || !same_shape(*addend->node->input(addend->index), layer.output())))
      addend.reset();
    const Recording recording{empty, addend ? addend->node->name() : "", addend ? addend->index : 0};
    Targets& targets = recordings_.insert_or_assign(layer.name(), recording).first->second.targets;
    watches.push_back(
        {(addend ? *addend->node->output() : layer.output()).name(), layer.trailing_axes(),
         [&targets](const kernels::Context& context, const Tensor& output) { targets.add(context, output); }});
  }
  return watches;
}

std::optional<FittedLayer> Fit::fit(kernels::Context& context, Stepper& stepper, const qdq::Layer& layer,
                                    const Recording& recording, const ir::Value* addend,
                                    formats::WeightFormat format) const {
  Patches patches(context, layer, recording.targets, 0, fitted_),
      checks(context, layer, recording.targets, fitted_, samples_.size());
  const auto side_of = [&](std::size_t sample) -> Patches& { return sample < fitted_ ? patches : checks; };
  compute(stepper, layer, layer.input(),
          [&](std::size_t sample, const Activation& input) { side_of(sample).add_input(sample, input); });
  bool usable = true;
  if (addend) {
    compute(stepper, layer, *addend,
            [&](std::size_t sample, const Activation& values) { usable &= side_of(sample).subtract(sample, values); });
  }
  patches.finish();
  checks.finish();
  return usable ? fit_layer(context, layer, patches, checks, format, care_) : std::nullopt;
}

std::map<std::string, FittedLayer> Fit::run(ir::Model& model, const std::map<std::string, Request>& requests,
                                            const Deadline& deadline, FunctionRef<void(std::size_t)> done) {
  const BlockReuse reuse;
  kernels::Context context(kernels::find_isa(engine_.isa), engine_.threads);
  Stepper stepper(model, samples_, spool_, engine_);
  qdq::WeightInserter inserter(model);
  std::map<std::string, FittedLayer> results;
  const auto nodes = ir::nodes_by_name(model.graph());
  Lineages lineages = lineages_of(model.graph(), requests);
  std::size_t count = 0;
  for (qdq::Layer& layer : qdq::find_layers(model.graph())) {
    const auto request = requests.find(layer.name());
    if (request == requests.end() || &layer.node->graph() != &model.graph()) continue;
    layer.treatment = request->second.treatment;
    const FittedLayer* fitted = nullptr;
    if (const auto found = recordings_.find(layer.name()); found != recordings_.end()) {
      Recording& recording = found->second;
      const ir::Value* addend = recording.add.empty() ? nullptr : nodes.at(recording.add)->input(recording.addend);
      const std::uint64_t lineage = scrambled(lineages.at(&layer.output()), addend ? lineages[addend] : 0);
      if (recording.lineage != lineage && deadline.allows()) {
        recording.last = fit(context, stepper, layer, recording, addend, request->second.format);
        recording.lineage = lineage;
      }
      if (recording.lineage == lineage && recording.last)
        fitted = &results.emplace(layer.name(), *recording.last).first->second;
    }
    inserter.insert(layer, fitted ? fitted->plan : round_to_nearest(context, layer, request->second.format));
    done(++count);
  }
  return results;
}

}  // namespace qfuse::calibrate
