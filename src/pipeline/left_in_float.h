// The graph does not show that a node is float on purpose, so a second job would quantize it. The model's metadata
// therefore names the nodes that a job chose to leave. Those that the user left are not named: they are the user's to
// quantize later.
#pragma once

#include "qdq/placement.h"

namespace qfuse::pipeline {

/// The job's own reasons.
inline constexpr char kRelaxedReason[] = "it was relaxed to keep accuracy";
inline constexpr char kFloatWeightsReason[] = "even its weights lose too much accuracy in 8 bits";
inline constexpr char kFasterReason[] = "it is faster in float";
inline constexpr char kEqualizerReason[] = "it was added to equalize channels";

/// Names the nodes that have one of these reasons. A layer's quantized weights speak for themselves.
void record_float_nodes(ir::Model& model, const qdq::Placement& placement);

/// Excludes the nodes that the model's metadata names.
qdq::Choices recorded_choices(const ir::Model& model);

}  // namespace qfuse::pipeline
