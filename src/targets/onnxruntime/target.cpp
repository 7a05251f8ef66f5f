#include "targets/onnxruntime/target.h"

#include "qdq/blocked.h"
#include "targets/onnxruntime/quick_forms.h"
#include "targets/onnxruntime/timing.h"
#include "targets/onnxruntime/workarounds.h"

namespace qfuse::targets::onnxruntime {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8, int8, float8e4m3fn}, kWeights[] = {int8, uint8, int4, float8e4m3fn};
constexpr std::string_view kTimedIsas[] = {"avx2", "avx-vnni", "avx512bw", "avx512-vnni"};
constexpr ir::Rule kForms[] = {qdq::untranspose_weight, separate_weight_only_result};
constexpr ir::Rule kSpeedWorkarounds[] = {separate_float_clamp, separate_float_result};

}  // namespace

const TargetSpec kSpec{.target = Target::onnxruntime,
                       .name = "onnxruntime",
                       .title = "ONNX Runtime",
                       .activation_types = kActivations,
                       .weight_types = kWeights,
                       .emulates_16_bits = true,
                       .pairing = Pairing::filter,
                       .rounded = Rounded::convolutions,
                       .integer_ops = true,
                       .integer_conv_transpose = false,

                       .folds_weights = true,
                       .timing = timing_of,
                       .timed_isas = kTimedIsas,
                       .use_quick_forms = use_quick_forms,
                       .forms = kForms,
                       .speed_workarounds = kSpeedWorkarounds,
                       .audit = check};

}  // namespace qfuse::targets::onnxruntime
