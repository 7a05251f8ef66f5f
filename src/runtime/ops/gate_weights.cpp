#include "runtime/ops/gate_weights.h"

#include "core/shape.h"
#include "runtime/ops/conversion.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/operands.h"

namespace qfuse::runtime {

GateWeights GateWeights::of_floats(Call& call, std::size_t index, std::int64_t first, std::int64_t count) {
  const std::int64_t depth = call.input(index).shape()[2];
  GateWeights weights;
  weights.floats_ = kernels::pack_filter(call.kernels().isa(), {.outputs = count, .inputs = depth},
                                         &call.floats(index)[first * depth], {depth, 1, 0});
  return weights;
}

GateWeights GateWeights::of_bytes(Call& call, std::size_t index, std::size_t scales, std::int64_t direction) {
  const Tensor& bytes = call.input(index);
  const std::int64_t directions = bytes.shape()[0], depth = bytes.shape()[1], columns = bytes.shape()[2];
  const auto share = [&](const Tensor& tensor) {
    if (tensor.shape() != Shape{directions} && tensor.shape() != Shape{directions, columns}) {
      fail_input("expected scales and zero points of shape [{0}] or [{0}, {1}], found {2}", directions, columns,
                 shape_text(tensor.shape()));
    }
    return take_along(call, tensor, 0, {direction}).reshaped({count_of(tensor) / directions});
  };
  const Tensor zero_points = share(call.input(scales + 1));
  GateWeights weights;
  weights.params_ = byte_params(share(call.input(scales)), &zero_points, bytes.type());
  weights.integers_ = kernels::pack_filter(call.kernels().isa(), {.outputs = columns, .inputs = depth},
                                           {bytes.bytes() + direction * depth * columns,
                                            bytes.type() == ElementType::int8,
                                            {1, columns, 0},
                                            weights.params_.zero_points});
  return weights;
}

void GateWeights::multiply(Call& call, const float* rows, std::int64_t count, std::span<const float> bias,
                           float* output) const {
  if (params_.scales.empty()) {
    convolve(call.kernels(), {.batch = count}, rows, floats_, {.bias = bias}, output);
    call.resources().work.floating += count * floats_.packed.shape.outputs * floats_.packed.shape.inputs;
    return;
  }
  const kernels::FilterShape& shape = integers_.packed.shape;
  Tensor bytes = call.temporary(ElementType::uint8, {count, shape.inputs});
  const kernels::ByteParams params = quantize_dynamically(call.kernels(), {rows, bytes.size()}, bytes.bytes());
  convolve(call.kernels(), {.batch = count}, {bytes.bytes(), params}, integers_,
           {.output = kernels::IntegerEpilogue::Output::floats,
            .multipliers = multipliers(params.scale, params_, 1),
            .float_bias = bias},
           reinterpret_cast<std::byte*>(output));
  call.resources().work.integer += count * shape.outputs * shape.inputs;
}

}  // namespace qfuse::runtime
