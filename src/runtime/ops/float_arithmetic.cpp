#include "runtime/ops/float_arithmetic.h"

#include "core/shape.h"
#include "core/strided.h"

namespace qfuse::runtime {

Tensor combine_floats(Call& call, kernels::FloatOperation operation, const Tensor& left, const Tensor& right) {
  Tensor result = call.temporary(ElementType::float32, broadcast_shape(left.shape(), right.shape()));
  const Shape strides[] = {broadcast_strides(left.shape(), result.shape()),
                           broadcast_strides(right.shape(), result.shape())};
  const float *a = left.values<float>().data(), *b = right.values<float>().data();
  float* const output = result.values<float>().data();
  const auto leaf = call.kernels().vectors().rows.combine;
  // Walking is cheap beside the arithmetic, so each thread walks all the runs, and computes its part of them.
  constexpr std::int64_t kChunk = 64, kChunkCost = 16;
  const auto count = static_cast<std::int64_t>(result.size());
  call.kernels().parallel_for(divide_up(count, kChunk), kChunkCost, [&](std::int64_t begin, std::int64_t end) {
    for_each_run(result.shape(), strides, [&](const Run& run) {
      const std::int64_t first = std::max<std::int64_t>(begin * kChunk - run.position, 0);
      const std::int64_t last = std::min(end * kChunk - run.position, run.length);
      if (first >= last) return;
      leaf(operation,
           {a + run.offset[0] + first * run.step[0], run.step[0] == 0, b + run.offset[1] + first * run.step[1],
            run.step[1] == 0, static_cast<std::size_t>(last - first), output + run.position + first});
    });
  });
  return result;
}

}  // namespace qfuse::runtime
