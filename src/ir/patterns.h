// The parts of a transformer, recognized by structure in a tidied float32 graph, as exporters write them out in small
// ops. Each matcher takes the last node of a part. It edits nothing, and does not mind if inner values have other uses.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, over the axes from `axis` on.
struct NormalizationMatch {
  const Value* input;
  const Value* scale;  // a constant, or null
  const Value* bias;   // a constant, or null
  float epsilon;
  std::int64_t axis;  // negative
  bool centres;       // LayerNorm does; in RMSNorm the mean counts as 0
};

/// `last` may be the division, the Mul by the scale or the Add of the bias; the match covers all up to it. It may also
/// be a LayerNormalization or RMSNormalization with constant operands.
std::optional<NormalizationMatch> match_normalization(const Node& last);

enum class Activation { gelu, gelu_tanh, silu };

struct ActivationMatch {
  const Value* input;
  Activation function;
};

/// Terms and factors may come in any order. A Gelu node matches too.
std::optional<ActivationMatch> match_activation(const Node& last);

/// Softmax(query * key * scale + mask) * value, with the Softmax over the last axis.
struct AttentionMatch {
  const Value* query;
  const Value* key;  // transposed already
  const Value* value;
  float scale = 1;                  // the product of the constant factors on the query, the key and the scores
  const Value* mask = nullptr;      // is added to the scores
  const Node* selection = nullptr;  // a Where that replaces masked scores with a constant
  bool nan_as_zero = false;         // weights that are NaN are replaced with 0
  const Node* scores = nullptr;     // the first MatMul
  const Node* softmax = nullptr;
  Values inner;  // the values from the scores to the weights
};

/// `last` is the second MatMul.
std::optional<AttentionMatch> match_attention(const Node& last);

/// One of ONNX Runtime's own attention ops.
bool is_fused_attention(const Node& node);

/// For such an op, where the shape of its queries shows it.
std::optional<std::int64_t> head_size_of(const Node& attention);

/// Whether any node is an attention op, or a MatMul of a Softmax, whatever masks and casts lie between.
/// match_attention() takes only the forms that can be fused.
bool has_attention(const Graph& graph);

/// An attention op that appends to the past keys or values itself.
struct CacheUse {
  std::int64_t axis;  // that grows
  const Value* present;
};

std::optional<CacheUse> match_cache(const Use& past);

/// The value of a float32 constant of one element that leaves the shape of `other` as it is when they are broadcast.
std::optional<float> scalar_beside(const Value& constant, const Value& other);

/// The negative axis from which on a reduction that keeps its axes covers all of them. Empty for any other.
std::optional<std::int64_t> first_trailing_axis(const Node& reduction);

}  // namespace qfuse::ir
