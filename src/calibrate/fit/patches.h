// Samples of a layer's work: at a few places of each sample, what it reads and what the float model makes of that.
//
// Means are taken over all places. An error in a bias is the same everywhere, so no later layer averages it away.
#pragma once

#include "calibrate/fit/matrix.h"
#include "calibrate/spool.h"
#include "calibrate/watcher.h"
#include "qdq/layer.h"

namespace qfuse::calibrate {

/// Whether a layer is a Conv, Gemm or MatMul of the usual kind, whose weight no other node reads.
bool can_be_fitted(const qdq::Layer& layer);

/// Whether it is a convolution whose window is more than a pixel.
bool has_several_taps(const qdq::Layer& layer);

/// A float tensor's values at the chosen places.
class Targets {
 public:
  /// `places` is the most that are taken from each sample.
  Targets(Spool& spool, std::int64_t places) : spool_(&spool), places_(places) {}

  /// Takes the next sample's tensor, channels-last.
  void add(const kernels::Context& context, const Tensor& output);

 private:
  friend class Patches;

  struct Record {
    std::int64_t pixels;
    std::int64_t count;
    Spool::Handle outputs;  // a row per place, and then one with the sums over all pixels
  };

  Spool* spool_;
  std::int64_t places_;
  std::vector<Record> records_;
};

/// A tensor of the quantized model, channels-last: float32, or 8-bit with parameters.
struct Activation {
  const Tensor& values;
  const std::optional<QuantParams>& params;
};

/// Each matrix has a column per place.
class Patches {
 public:
  /// For the samples from `begin` up to `end`.
  Patches(const kernels::Context& context, const qdq::Layer& layer, const Targets& targets, std::size_t begin,
          std::size_t end);

  /// Takes the samples in order. One is left out if quantizing has changed its shape.
  void add_input(std::size_t sample, const Activation& input);

  /// After the inputs, and only if the targets are those of a residual Add: its other operand, which is taken off them.
  /// False if that does not have the shape of the layer's output.
  bool subtract(std::size_t sample, const Activation& addend);

  /// Call once, after the last sample.
  void finish();

  Matrix inputs;   // group by group, in the order of a row of Filters
  Matrix outputs;  // a row per channel
  std::vector<double> input_means;
  std::vector<double> output_means;
  double pixels = 0;  // that the means are taken over

 private:
  std::int64_t row_of(std::int64_t channel, std::int64_t tap) const;
  void add_to_total(const Activation& input);
  void flush_total();

  const kernels::Context& context_;
  const qdq::Layer& layer_;
  const Targets& targets_;
  std::int64_t channels_, per_group_;  // of the input
  bool is_pointwise_;
  std::int64_t filled_ = 0;
  std::map<std::size_t, std::int64_t> first_columns_;  // of the samples that were taken
  Tensor total_;                                       // of the latest inputs of one shape
};

}  // namespace qfuse::calibrate
