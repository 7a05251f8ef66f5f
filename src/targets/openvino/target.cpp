#include "targets/openvino/target.h"

#include "targets/openvino/forms.h"

namespace qfuse::targets::openvino {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8, int8}, kWeights[] = {int8, uint8, int4};

constexpr ir::Rule kForms[] = {stop_scales};

/// Activation functions are not among them: OpenVINO applies those to a layer's sums, before it rounds. Neither is
/// Concat, whose inputs so share the scale of its output.
constexpr std::string_view kJoiningOps[] = {
    "Add",     "AveragePool", "Clip",  "DepthToSpace", "Flatten", "GlobalAveragePool", "MaxPool",  "Relu",
    "Reshape", "Resize",      "Slice", "Split",        "Squeeze", "Transpose",         "Unsqueeze"};

}  // namespace

const TargetSpec kSpec{.target = Target::openvino,
                       .name = "openvino",
                       .title = "OpenVINO",
                       .activation_types = kActivations,
                       .weight_types = kWeights,
                       .blocks = {.whole = true},
                       .pairing = Pairing::channels,
                       .layout = {.runtime = "OpenVINO",
                                  .only_layer_inputs = true,
                                  .joining_ops = kJoiningOps,
                                  .centres_transposed_input = true},
                       .takes = [](const ir::Node& node) { return !obstacle(node); },
                       .restate = restate_ops,
                       .forms = kForms,
                       .audit = check};

}  // namespace qfuse::targets::openvino
