// Emulates ONNX Runtime's uint8 * int8 kernels on x86 without VNNI, which add each two neighbouring products of the
// stored bytes in a saturating int16. core/pair_rule.h says which weights are safe.
#pragma once

#include "harness/interpreter.h"
#include "metrics/deviation.h"
#include "qfuse/compare.h"

namespace qfuse::harness {

class SaturationStudy {
 public:
  /// Takes a tidy model in any form, with the reference's inputs and outputs in the same order.
  SaturationStudy(ir::Model candidate, const RunOptions& options);
  SaturationStudy(const SaturationStudy&) = delete;
  SaturationStudy& operator=(const SaturationStudy&) = delete;

  /// Takes the reference's outputs for those inputs, and the candidate's in exact arithmetic.
  void add(std::span<const Tensor> inputs, std::span<const Tensor> reference, std::span<const Tensor> exact);

  Saturation result() const;

  /// Two weights that can saturate, and the rows of the input that they multiply.
  struct Pair {
    std::int32_t first_row, second_row;
    std::int8_t first, second;
  };

  struct LayerAtRisk {
    std::string name;
    std::vector<std::vector<Pair>> pairs;  // for each output channel
    bool is_conv = false;
    bool saturated = false;
  };

 private:
  std::vector<LayerAtRisk> layers_;
  std::optional<Interpreter> interpreter_;
  metrics::OutputDeviation saturated_, exact_;
  std::size_t samples_ = 0;
};

}  // namespace qfuse::harness
