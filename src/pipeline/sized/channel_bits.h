// The bits of weights that have a scale for each channel, as convolutions do.
#pragma once

#include "pipeline/sized/allocation.h"
#include "pipeline/survey.h"

namespace qfuse::pipeline {

class ChannelBits {
 public:
  /// It takes the layers that the choices leave to the job. Both must outlive it.
  ChannelBits(const FloatModel& source, const Settings& settings, const qdq::Choices& choices);

  void measure_sensitivity(Survey& survey);

  /// Their bytes count from those at 8 bits, and so are negative.
  std::vector<Offers> offers() const;

  void choose(double bytes, qdq::Choices& choices) const;

 private:
  /// Sums over the samples, for each output channel.
  struct Outputs {
    std::vector<double> gradient_squares, values, squares;
    double count = 0;
  };

  struct Weight {
    std::vector<qdq::Layer> layers;
    Outputs outputs;
  };

  static void add(const qdq::Layer& layer, const Tensor& values, const Tensor& gradient, Outputs& sums);
  /// Of an error as large as each channel's weights.
  std::vector<double> channel_damages(const Weight& weight, double usual_factor) const;
  double bytes_of(const qdq::Layer& layer, int bits) const;

  const Settings& settings_;
  std::vector<int> widths_;
  std::vector<Weight> weights_;
};

}  // namespace qfuse::pipeline
