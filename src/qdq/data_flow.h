// Which of a float graph's values are data that could be rounded.
#pragma once

#include "ir/ir.h"

namespace qfuse::qdq {

/// An attention mask adds at least this much. On a grid that holds such a value, every other one would round to zero.
inline constexpr float kSmallestMask = 1e4F;

inline bool is_float32(const ir::Value& value) { return value.type.element == ElementType::float32; }

/// An operand such as a Resize's scales or a Clip's bounds is no data.
bool steers(const ir::Use& use);

/// Whether a graph input or output holds float32 data.
bool is_data_port(const ir::Value& value);

/// False for shape arithmetic and the like, which is not worth a line in the report.
bool computes_floats(const ir::Node& node);

}  // namespace qfuse::qdq
