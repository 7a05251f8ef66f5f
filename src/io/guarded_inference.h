#pragma once

#include <onnx/defs/shape_inference.h>
#include <onnx/onnx_pb.h>

#include <functional>

namespace qfuse::io {

using MisfitHandler = std::function<void(const onnx::InferenceContext&)>;

/// ONNX's shape inference, which trusts a node's operands and may crash on wrong ones, behind checks of those.
/// Throws InputError for such a node. Any other conflict only ends the inference early.
/// `on_misfit` is shown each node whose inference rejects the shapes of its inputs.
void infer_shapes(onnx::ModelProto& model, const MisfitHandler& on_misfit = {});

/// The same, but it also follows sizes through the ops that compute shapes.
void infer_computed_shapes(onnx::ModelProto& model);

/// The same inference, but it throws InputError at any conflict, and at a type that an op does not take.
void check_types(onnx::ModelProto model);

}  // namespace qfuse::io
