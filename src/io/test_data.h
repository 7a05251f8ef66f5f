// The .pb files in which ONNX stores test inputs and outputs.
#pragma once

#include <filesystem>

#include "qfuse/tensor.h"

namespace qfuse::io {

Tensor load_tensor(const std::filesystem::path& path);

}  // namespace qfuse::io
