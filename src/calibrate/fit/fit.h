// Fits the layers one after another, each on what the quantized layers before it give.
#pragma once

#include "calibrate/fit/fit_layer.h"
#include "core/deadline.h"

namespace qfuse::calibrate {

class Stepper;

/// The float model's side of the fit, which one recording serves however often the quantizers change.
class Fit {
 public:
  /// The samples after the first `fitted` only check each layer's fit.
  Fit(Spool& spool, std::vector<Spooled> samples, std::size_t fitted, Engine engine, Care care)
      : spool_(spool), samples_(std::move(samples)), fitted_(fitted), engine_(std::move(engine)), care_(care) {}

  /// The watches that record the targets of `layers`, which are of one main graph, while the float model runs each of
  /// the samples in turn.
  std::vector<Watch> record(std::span<const qdq::Layer> layers);

  struct Request {
    formats::WeightFormat format;
    Treatment treatment;
  };

  /// `model` has its quantizers and float weights, and is spent afterwards. Every requested layer of its main graph
  /// gets integer weights on the way; the result has those that could be fitted. A layer that no change since the last
  /// call reaches keeps its fit, and after the deadline the others get none. `done` is told of each layer.
  std::map<std::string, FittedLayer> run(ir::Model& model, const std::map<std::string, Request>& requests,
                                         const Deadline& deadline, FunctionRef<void(std::size_t)> done);

 private:
  Spool& spool_;
  std::vector<Spooled> samples_;
  std::size_t fitted_;
  Engine engine_;
  Care care_;
  struct Recording {
    Targets targets;
    /// If the layer feeds a residual Add, it is fitted to that node's result, and so also mends the other operand.
    std::string add;
    std::size_t addend = 0;
    std::optional<FittedLayer> last;
    std::optional<std::uint64_t> lineage;  // of what that was fitted on
  };

  std::optional<FittedLayer> fit(kernels::Context& context, Stepper& stepper, const qdq::Layer& layer,
                                 const Recording& recording, const ir::Value* addend,
                                 formats::WeightFormat format) const;

  std::map<std::string, Recording> recordings_;
};

}  // namespace qfuse::calibrate
