// Softmax and the normalizations on bytes. Each takes its input with scale and zero point, then the output's two.
#include "core/shape.h"
#include "kernels/normalization.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

constexpr std::size_t kOutputScale = 3, kGain = 5, kShift = 6;

kernels::ByteOutput same_shape_output(Call& call, const Tensor& input) {
  return byte_output(call, input.shape(), kOutputScale, input.type());
}

/// Everything from `axis` on is one row.
kernels::Rows rows_from(const Shape& shape, std::size_t axis) {
  return {element_count(shape, 0, axis), element_count(shape, axis, shape.size())};
}

Operator qlinear_softmax(Setup& setup) {
  const bool flattens = setup.required<std::int64_t>("opset") < 13;
  return [=, given_axis = setup.integer("axis", -1)](Call& call) {
    const Tensor& input = call.input(0);
    const kernels::ByteParams params = byte_input(call, {0}).params;
    const std::size_t axis = resolve_axis(given_axis, input.rank()), last = input.rank() - 1;
    if (flattens || axis == last) {
      return softmax(call.kernels(), rows_from(input.shape(), axis), {input.bytes(), params},
                     same_shape_output(call, input));
    }
    Shape swap = all_axes(input.rank());
    std::swap(swap[axis], swap[last]);
    const Tensor rows = transpose(call, input, swap);
    Tensor result;
    Call inner(call.resources(), call.inputs(), {&result, 1});
    softmax(call.kernels(), rows_from(rows.shape(), last), {rows.bytes(), params}, same_shape_output(inner, rows));
    call.set_output(transpose(call, result, swap));
  };
}

Operator layer_normalization(Setup& setup) {
  setup.ignore("stash_type");  // the moments are exact
  return [given_axis = setup.integer("axis", -1), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const Shape& shape = call.input(0).shape();
    const std::size_t axis = resolve_axis(given_axis, shape.size());
    const Tensor shift = call.optional_input(kShift) ? call.input(kShift) : Tensor(ElementType::float32, {});
    const bool same_for_all_rows = std::max(call.input(kGain).rank(), shift.rank()) <= shape.size() - axis;
    const Shape covered(shape.begin() + (same_for_all_rows ? static_cast<std::ptrdiff_t>(axis) : 0), shape.end());
    const Tensor gains = expand(call, call.input(kGain), covered), shifts = expand(call, shift, covered);
    normalize(call.kernels(), rows_from(shape, axis), {gains.values<float>(), shifts.values<float>(), 1, epsilon},
              byte_input(call, {0}), same_shape_output(call, call.input(0)));
  };
}

/// Without num_groups each channel is a group, as in InstanceNormalization.
Operator qlinear_group_normalization(Setup& setup) {
  setup.ignore("stash_type");  // the moments are exact
  return [given = setup.optional<std::int64_t>("num_groups"), epsilon = setup.real("epsilon", 1e-5F)](Call& call) {
    const Shape& shape = call.input(0).shape();
    expect_least_rank(shape, 2);
    const kernels::ByteOutput output = same_shape_output(call, call.input(0));
    if (call.input(0).size() == 0) return;
    const std::int64_t channels = shape[1], groups = given.value_or(channels), sample = rows_from(shape, 1).length;
    if (groups < 1 || channels % groups != 0) fail_input("{} groups do not divide {} channels", groups, channels);
    const std::span<const float> gains = call.floats(kGain), shifts = call.floats(kShift);
    // Before opset 21 there is one per group.
    if ((std::ssize(gains) != channels && std::ssize(gains) != groups) || shifts.size() != gains.size())
      fail_input("expected a scale and a bias of {} values, found {} and {}", channels, gains.size(), shifts.size());
    normalize(call.kernels(), {shape[0] * groups, sample / groups},
              {gains, shifts, sample / std::ssize(gains), epsilon}, byte_input(call, {0}), output);
  };
}

constexpr OpEntry kIntegerNormalizationOps[] = {
    {"QLinearSoftmax", qlinear_softmax, ir::kMicrosoft},
    {"QLinearLayerNormalization", layer_normalization, kPrivate},
    {"QLinearGroupNormalization", qlinear_group_normalization, kPrivate},
    {"QLinearInstanceNormalization", qlinear_group_normalization, kPrivate},
};

}  // namespace

std::span<const OpEntry> integer_normalization_ops() { return kIntegerNormalizationOps; }

}  // namespace qfuse::runtime
