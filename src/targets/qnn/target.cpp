#include "targets/qnn/target.h"

#include "ir/queries.h"
#include "qdq/restate.h"
#include "runtime/fold_constants.h"
#include "targets/qnn/forms.h"
#include "targets/qnn/ops.h"

namespace qfuse::targets::qnn {
namespace {

using enum ElementType;

constexpr ElementType kActivations[] = {uint8, uint16}, kWeights[] = {int8, uint8, int4, int16};
constexpr ir::Rule kForms[] = {float_for_coarse_sums, qdq::matmul_to_gemm, gather_nearest_pixels, pad_cut_windows,
                               runtime::fold_constants};
constexpr ir::Rule kLastForms[] = {keep_in_float, separate_from_gemm, separate_by_max};

constexpr std::string_view kEqualParams[] = {"GatherElements", "GatherND", "GlobalMaxPool", "Identity",    "ReduceMax",
                                             "ReduceMin",      "Resize",   "TopK",          "SpaceToDepth"};

bool takes(const ir::Node& node) {
  if (is_any_of(node, {"RMSNormalization", "RotaryEmbedding"})) return false;  // too new for its opset
  return !cpu_reason(node);
}

struct FixedParams {
  std::string_view op;
  ElementType type;
  float scale;
  std::int32_t zero_point;
};

constexpr FixedParams kFixedParams[] = {{"Sigmoid", uint16, 1.0F / 65536, 0},
                                        {"Sigmoid", int16, 1.0F / 32768, 0},
                                        {"Tanh", uint16, 1.0F / 32768, 32768},
                                        {"Tanh", int16, 1.0F / 32768, 0}};

}  // namespace

const TargetSpec kSpec{.target = Target::qnn,
                       .name = "qnn",
                       .title = "QNN",
                       .activation_types = kActivations,
                       .weight_types = kWeights,
                       .has_cpu_beside = true,
                       .newest_opset = 21,  // the provider groups some later versions of ops with no Q and DQ
                       .rounded = Rounded::every_op,
                       .static_shapes = true,
                       .least_span = 1e-4F,
                       .takes = takes,
                       .restate = restate_ops,
                       .prepare = prepare,
                       .place = place,
                       .forms = kForms,
                       .speed_workarounds = kLastForms,
                       .audit = check};

bool needs_equal_params(const ir::Node& node) { return is_any_of(node, kEqualParams); }

std::optional<QuantParams> fixed_params_for(const ir::Node& node, ElementType type) {
  for (const FixedParams& row : kFixedParams) {
    if (node.is(row.op) && row.type == type) return QuantParams{type, {row.scale}, {row.zero_point}};
  }
  return std::nullopt;
}

}  // namespace qfuse::targets::qnn
