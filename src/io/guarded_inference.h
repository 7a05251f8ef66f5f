#pragma once

#include <onnx/onnx_pb.h>

namespace qfuse::io {

/// ONNX's shape inference, which trusts a node's operands and may crash on wrong ones, behind checks of those.
/// Throws InputError for such a node. Any other conflict only ends the inference early.
void infer_shapes(onnx::ModelProto& model);

/// The same inference, but it throws InputError at any conflict, and at a type that an op does not take.
void check_types(onnx::ModelProto model);

}  // namespace qfuse::io
