#pragma once

#include <map>
#include <string>
#include <vector>

#include "qfuse/model.h"
#include "qfuse/target.h"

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

enum class Fault {
  refused,    // the runtime does not load it, or computes something else than the file says
  in_float,   // it runs, but not on an integer kernel
  saturates,  // on x86 without VNNI, some inputs overflow the kernel's 16-bit sums
};

/// As JSON spells it.
std::string_view name_of(Fault fault);

struct Finding {
  Fault fault;
  std::string name;  // of a node, or of a graph input if `op` is "input"
  std::string op;
  std::string reason;
  std::string cure;
};

struct Audit {
  Target target = Target::onnxruntime;
  /// By fault, and then in the graph's order. They cover subgraphs too.
  std::vector<Finding> findings;
  /// Those of the main graph that the runtime does not fold or merge away, and how many of them it runs in float.
  std::size_t products = 0;
  std::size_t float_products = 0;
};

/// Predicts what a runtime does with any tool's model as it is stored. docs/inspect.md has the rules and their sources.
Audit audit(const Model& model, Target target);

}  // namespace qfuse
