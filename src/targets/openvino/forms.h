// Exact rewrites of the graphs that OpenVINO would fail to compile, or compute wrongly.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::targets::openvino {

/// For a float model.
void restate_ops(ir::Model& model);

/// OpenVINO moves the scales of an integer layer's channels down the graph, and takes them to lie along axis 1 even
/// where they do not. This puts a Max(x, x), which stops them, before the ops where that goes wrong.
ir::Outcome stop_scales(const ir::Node& node);

}  // namespace qfuse::targets::openvino
