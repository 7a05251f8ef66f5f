// The weights of a block share their step, and so their error, however strong the inputs that they multiply. Scaling a
// strong input down, and its weights up, gives those a finer step at the cost of the others.
#pragma once

#include "kernels/context.h"
#include "qdq/layer.h"

namespace qfuse::calibrate {

class BlockBalance {
 public:
  /// The matrix layers that read one value.
  explicit BlockBalance(std::vector<qdq::Layer> readers) : readers_(std::move(readers)) {}

  void add(const kernels::Context& context, const Tensor& input);

  struct Result {
    std::vector<float> scales;  // to divide each channel by; empty if the inputs tell nothing
    double gain = 1;            // by what factor that is expected to lower the damage
  };

  Result result() const;

 private:
  /// Of each input's weights, against the others of their output channel.
  std::vector<double> weight_powers() const;

  std::vector<qdq::Layer> readers_;
  std::vector<double> sums_, squares_;
  double tokens_ = 0;
};

}  // namespace qfuse::calibrate
