#pragma once

#include <cmath>
#include <set>

#include "ir/ir.h"

namespace qfuse::data {

/// Watches calibration data for what gives bad ranges: very few samples, identical ones, one on another scale than
/// the rest, and NaN or infinity.
class DataAudit {
 public:
  explicit DataAudit(const ir::Graph& graph);

  /// Takes what fit_sample returns. `sample_name` lets a warning say where to look.
  void add(const std::vector<Tensor>& inputs, const std::string& sample_name = "");

  /// Whole sentences.
  std::vector<std::string> warnings() const;

 private:
  /// The greatest magnitudes of one input.
  struct Peaks {
    void add(float peak, const std::string& sample_name);
    std::optional<std::string> stray(const std::string& input) const;

    std::vector<float> first;  // enough to know what is usual
    std::pair<float, std::string> lowest{INFINITY, ""}, highest;
  };

  void count_rows(const std::vector<Tensor>& inputs);

  std::vector<std::string> input_names_;
  std::vector<Peaks> peaks_;
  std::size_t rows_ = 0;            // a batch counts as its rows
  std::set<std::size_t> distinct_;  // hashes of rows, until there are enough
  std::size_t not_finite_ = 0;
  std::string first_not_finite_;
};

}  // namespace qfuse::data
