// Tells which samples are near copies of earlier ones, as the frames of a video are. Those are of one scene.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "calibrate/scene.h"
#include "qfuse/tensor.h"

namespace qfuse::pipeline {

class Scenes {
 public:
  /// Takes the samples in their order.
  calibrate::Scene of(const std::vector<Tensor>& inputs);

 private:
  /// Of one input. Each element is added to one of the sums with a random sign, which keeps distances to about a fifth.
  struct Sketch {
    explicit Sketch(const Tensor& tensor);
    bool is_near(const Sketch& other) const;

    std::array<double, 64> sums{};
    double variation = 0;  // the squares about the mean
  };

  std::deque<std::vector<Sketch>> latest_;  // the first sample of each
  std::size_t count_ = 0;
};

}  // namespace qfuse::pipeline
