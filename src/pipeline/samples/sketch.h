// A few numbers for a sample, by which its near copies are known, such as the next frame of a video.
#pragma once

#include <array>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::pipeline {

class Sketch {
 public:
  Sketch() = default;
  explicit Sketch(const std::vector<Tensor>& inputs);

  bool is_near(const Sketch& other) const;

 private:
  /// Each element is added to one of the sums with a random sign, which keeps distances to about a fifth.
  struct Input {
    std::array<double, 64> sums{};
    double variation = 0;  // the squares about the mean
  };

  std::vector<Input> inputs_;
};

}  // namespace qfuse::pipeline
