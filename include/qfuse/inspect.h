#pragma once

#include <map>
#include <string>
#include <vector>

#include "qfuse/model.h"

namespace qfuse {

/// A Conv, ConvTranspose, Gemm or MatMul, or an integer op that stands for one.
struct ProductDescription {
  std::string name;
  std::string op;
  /// Each as in "int8 per channel" or "float32".
  std::string input;
  std::string weight;
  std::string bias;
  /// Whether it is, or can be written as, one integer op. If not, `reason` says why.
  bool fuses = false;
  std::string reason;
};

struct ModelDescription {
  /// One or more of "float", "qdq", "qoperator", "fake-quant", "dynamic" and "weight-only".
  std::vector<std::string> forms;
  std::vector<ProductDescription> products;
  /// How many there are of each kind, such as "uint8".
  std::map<std::string, std::size_t> activation_quantizers;
};

/// Says what any tool's model has quantized, and how. It needs no data, and takes ops that qfuse cannot run.
ModelDescription inspect(const Model& model);

}  // namespace qfuse
