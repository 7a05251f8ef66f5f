// What rounding costs a layer's input that has a scale for each token, and the factors that make that least.
//
// A token's step follows its size, so each token counts by its own gradient. Without that, a few huge tokens that
// hardly matter would decide every factor.
#pragma once

#include "qdq/layer.h"

namespace qfuse::calibrate {

class TokenErrors {
 public:
  /// Of the layers that read one value.
  explicit TokenErrors(std::span<const qdq::Layer> readers);

  void add(const Tensor& values, const Tensor& gradient);

  struct Estimate {
    /// Of the input and the weights, as they are and after their rotation.
    double plain_damage = 0, rotated_damage = 0;
    /// To divide the channels by. Rounding the input and rounding the weight both do damage in proportion to the
    /// input's power times that of its gradient, so one closed form serves both.
    std::vector<float> scales;
    double share_left = 1;  // of the damage, by those
  };

  /// All zero or empty if no sample came.
  Estimate estimate() const;

 private:
  std::int64_t block_;
  std::uint8_t zero_point_;
  double plain_crest_ = 0, rotated_crest_ = 0;    // the weights' squared peak over their mean square
  std::vector<double> powers_, gradient_powers_;  // by channel
  std::vector<double> weight_powers_;             // by channel, over their mean
  double plain_ = 0, rotated_ = 0, of_weights_ = 0;
  double samples_ = 0;
};

}  // namespace qfuse::calibrate
