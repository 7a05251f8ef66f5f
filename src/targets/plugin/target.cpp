#include "targets/plugin/target.h"

namespace qfuse::targets::plugin {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8, int8}, kWeights[] = {int8, uint8, int4};

}  // namespace

// Little but the layers' inputs is rounded: all else between two layers happens on the first one's sums, in its
// registers.
const TargetSpec kSpec{
    .target = Target::qfuse,
    .name = "qfuse",
    .title = "qfuse",
    .activation_types = kActivations,
    .weight_types = kWeights,
    .pairing = Pairing::filter,
    .integer_ops = true,
    .folds_weights = true,

    .layout = {.runtime = "qfuse", .only_layer_inputs = true, .rounds_skip_input = qdq::Skips::before_clamps},
    .audit = check};

}  // namespace qfuse::targets::plugin
