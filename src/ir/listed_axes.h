// From opset 18 on, Pad and Resize may list only some axes. ONNX Runtime overlooks the list when it moves a quantized
// model's images to channels-last, and then fails, or works on the wrong axes.
#pragma once

#include "ir/rewrite.h"

namespace qfuse::ir {

/// Also true for such a CenterCropPad, which ONNX Runtime writes out as a Pad.
bool lists_axes(const Node& node);

/// Gives a Pad or Resize operands for every axis, which constant folding then computes. It needs the rank and the axes,
/// and a Resize must not keep its aspect ratio.
Outcome cover_all_axes(const Node& node);

}  // namespace qfuse::ir
