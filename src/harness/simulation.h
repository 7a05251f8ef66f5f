// A quantized model as float ops between quantizers, so that its values can be set beside the float model's.
#pragma once

#include "core/quant_params.h"
#include "harness/interpreter.h"

namespace qfuse::harness {

/// A Q of a computed tensor, any Clips of its integers, and one DQ of those.
struct Quantizer {
  std::vector<const ir::Node*> nodes;
  /// Both empty unless there is one constant scale.
  std::optional<QuantParams> params;
  std::optional<Range> range;

  const ir::Value& input() const { return *nodes.front()->input(0); }
  const ir::Value& integers() const { return *nodes.front()->output(); }
  const ir::Value& output() const { return *nodes.back()->output(); }
};

class Simulation {
 public:
  /// Takes a tidy model whose fused ops are written out as QDQ where they have such a form.
  Simulation(ir::Model model, const RunOptions& options);

  Interpreter& interpreter() { return interpreter_; }
  const ir::Graph& graph() const { return interpreter_.graph(); }

  /// The quantizer that ends in this node, or null.
  const Quantizer* quantizer_ending_in(const ir::Node* node) const;

  /// Whether the value is a constant that the file stores as narrow integers, or one computed from such.
  bool is_rounded_constant(const ir::Value* value) const;

  /// The outputs of a run that has come as far as `last`, with `changes` made, and then goes on with quantizers that
  /// only clip. Empty if an op refuses its input.
  std::vector<Tensor> finish_without_rounding(const ir::Node& last, Trace changes, const Trace& base);

 private:
  std::unordered_set<const ir::Value*> dequantized_constants_;
  Interpreter interpreter_;
  std::unordered_map<const ir::Node*, Quantizer> quantizers_;
};

}  // namespace qfuse::harness
