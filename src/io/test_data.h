// The .pb files in which ONNX stores test inputs and outputs.
#pragma once

#include <filesystem>

#include "ir/ir.h"

namespace qfuse::io {

/// A tensor, sequence or optional: the file does not say which, so the graph's declaration of `value` decides.
Tensor load_test_value(const std::filesystem::path& path, const ir::Value& value);

/// A tensor, and the name that the file gives it, which may be empty.
std::pair<std::string, Tensor> load_test_tensor(const std::filesystem::path& path);

}  // namespace qfuse::io
