// The .pb files in which ONNX stores test inputs and outputs.
#pragma once

#include <filesystem>

#include "graph/ir.h"

namespace qfuse::io {

/// A tensor, sequence or optional: the file does not say which, so the graph's declaration of `value` decides.
Tensor load_test_value(const std::filesystem::path& path, const ir::Value& value);

}  // namespace qfuse::io
