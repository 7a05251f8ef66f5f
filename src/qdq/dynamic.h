// Integer layers whose input is quantized at run time, so that they need no calibration.
#pragma once

#include "ir/rewrite.h"
#include "qdq/plan.h"

namespace qfuse::qdq {

enum class Granularity { per_tensor, per_token };

/// Rewrites a MatMul or Gemm of a float input by DQ(8-bit matrix), whose scales follow the output channels.
///
/// Per tensor: DynamicQuantizeLinear, MatMulInteger, Cast, Mul, which ONNX Runtime fuses with the bias into one op.
/// Per token: each row is divided by its peak, goes through a fixed Q and DQ into the MatMul, and is multiplied by the
/// peak afterwards. So no row depends on another.
///
/// Products that read one input share its quantization, in whatever order they are rewritten.
ir::Outcome dynamic_layer(const ir::Node& layer, Granularity granularity, std::int64_t opset);

/// The level of zero in an input with a scale for each token. It is fixed, since one that was taken from the values
/// would make each row depend on the others.
std::uint8_t token_zero_point(const ir::Value& input);

/// If the value is the rows that a layer with a scale for each token rounds, the peaks that they were divided by.
const ir::Value* token_peaks_of(const ir::Value& rows);

/// Applies dynamic_layer(), and says whether it matched. The layer stays in its graph's list until
/// Model::compact(), and its output keeps its identity.
bool make_dynamic(ir::Model& model, const ir::Node& layer, Granularity granularity);

/// Whether the shapes leave no room for a second row, or sequence, which would share a scale for the whole tensor.
bool has_one_row(const ir::Value& value);
bool has_one_sequence(const ir::Node& lstm);

/// Why the LSTM cannot become ONNX Runtime's DynamicQuantizeLSTM, or null.
const char* dynamic_lstm_obstacle(const ir::Node& lstm);

/// `input_weights` and `recurrence` are W and R as int8 matrices with a scale per row, the rows of all directions in
/// turn. The kernel pairs neighbours (2i, 2i + 1) within a row.
void make_dynamic_lstm(ir::Model& model, const ir::Node& lstm, const QuantizedConstant& input_weights,
                       const QuantizedConstant& recurrence);

}  // namespace qfuse::qdq
