// A Conv, ConvTranspose, Gemm or MatMul whose weight can be quantized.
#pragma once

#include "ir/op_facts.h"
#include "qdq/choices.h"

namespace qfuse::qdq {

struct Layer {
  const ir::Node* node;
  ir::WeightLayout layout;
  /// Where the bias is read, if there is one: the layer's input 2, or an input of the Add after a MatMul.
  std::optional<ir::Use> bias;
  Treatment treatment = Treatment::integer;

  std::string name() const { return node->display_name(); }
  const ir::Value& input() const { return *node->input(0); }
  const Tensor& weight() const { return *node->constant_input(1); }
  const Tensor* bias_values() const { return bias ? bias->node->constant_input(bias->index) : nullptr; }
  const ir::Value& output() const { return *(bias ? bias->node : node)->output(); }

  /// Whether it multiplies matrices, and not images.
  bool is_matrix() const { return node->is("Gemm") || node->is("MatMul"); }

  /// The axes that follow the channels, in its input and its output.
  std::size_t trailing_axes() const { return is_matrix() ? 0 : weight().rank() - 2; }

  std::int64_t groups() const { return is_matrix() ? 1 : node->integer("group", 1); }
  std::int64_t input_channels() const;

  /// Whether its input's channels lie where trailing_axes() says, and it has one weight for each pair of channels.
  bool has_plain_channels() const { return !is_matrix() || (weight().rank() == 2 && node->integer("transA", 0) == 0); }

  /// A MatMul would need a new node for one.
  bool can_have_bias() const { return bias || !node->is("MatMul"); }

  bool shares_weight() const { return node->input(1)->uses().size() > 1; }
};

/// For a node whose row in the op table is a layer's: the layer, or why it stays float.
std::variant<Layer, std::string> match_layer(const ir::Node& node);

/// In order, subgraphs included.
std::vector<Layer> find_layers(const ir::Graph& graph);

}  // namespace qfuse::qdq
