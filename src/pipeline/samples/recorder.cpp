#include "pipeline/samples/recorder.h"

#include "core/element_type.h"

namespace qfuse::pipeline {
namespace {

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

}  // namespace

Recorder::Recorder(const ir::Model& executable, std::span<const metrics::Part> parts,
                   std::span<const metrics::Decision> decisions, std::span<const std::string> inner,
                   std::vector<calibrate::Watch> watches, const calibrate::Engine& engine)
    : powers_(parts.size()), decided_(decisions.size()), inner_(inner.size()) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (const std::string& name : parts[i].values) {
      watches.push_back(
          {name, 0, [&power = powers_[i], view = parts[i].view](const kernels::Context&, const Tensor& values) {
             power += metrics::signal_power(view, values);
           }});
    }
  }
  for (std::size_t i = 0; i < decisions.size(); ++i) {
    watches.push_back({decisions[i].value, 0, [&kept = decided_[i]](const kernels::Context&, const Tensor& values) {
                         kept = values.clone();
                       }});
  }
  for (std::size_t i = 0; i < inner.size(); ++i) {
    watches.push_back({inner[i], 0, [&kept = inner_[i]](const kernels::Context&, const Tensor& values) {
                         kept = values.byte_size() <= kMostResultBytes ? values.clone() : Tensor();
                       }});
  }
  watcher_ = std::make_unique<calibrate::Watcher>(executable, std::move(watches), engine);
}

Visit Recorder::run(std::vector<Tensor> inputs) {
  std::ranges::fill(powers_, 0);
  outputs_.clear();
  outputs_ = watcher_->run(inputs);
  inputs.insert(inputs.end(), decided_.begin(), decided_.end());
  return {std::move(inputs), results_to_keep(outputs_, inner_), powers_};
}

}  // namespace qfuse::pipeline
