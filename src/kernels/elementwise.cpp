#include "kernels/elementwise.h"

#include <limits>
#include <mutex>

#include "core/error.h"
#include "core/shape.h"

namespace qfuse::kernels {
namespace {

/// Calls `work(first, count)` on parts that start on a cache line.
template <class Work>
void share(const Context& context, std::int64_t count, Work work) {
  constexpr std::int64_t kChunk = 64, kChunkCost = 32;
  context.parallel_for(divide_up(count, kChunk), kChunkCost, [&](std::int64_t begin, std::int64_t end) {
    work(begin * kChunk, static_cast<std::size_t>(std::min(count, end * kChunk) - begin * kChunk));
  });
}

template <class Terms>
void combine(const Context& context, void (*microkernel)(const BytePair&, Terms, ByteRounding), const ByteInput& a,
             const ByteInput& b, std::int64_t count, Terms terms, ByteRounding rounding, std::byte* output) {
  ensure(a.params.is_signed == b.params.is_signed, "both inputs have one type");
  share(context, count, [&](std::int64_t first, std::size_t size) {
    microkernel({a.values + first, b.values + first, a.params.is_signed, size, output + first}, terms, rounding);
  });
}

}  // namespace

void quantize(const Context& context, const float* input, std::int64_t count, const ByteOutput& output) {
  share(context, count, [&](std::int64_t first, std::size_t size) {
    context.vectors().quantize(input + first, size, output.params.scale, output.params.rounding(),
                               output.values + first);
  });
}

void dequantize(const Context& context, const ByteInput& input, std::int64_t count, float* output) {
  const ByteParams params = input.params;
  share(context, count, [&](std::int64_t first, std::size_t size) {
    context.vectors().dequantize(input.values + first, params.is_signed, size, params.scale, params.zero_point,
                                 output + first);
  });
}

void add(const Context& context, const ByteInput& a, const ByteInput& b, std::int64_t count, const ByteOutput& output) {
  // ONNX Runtime adds the output's zero point before it rounds, which sends ties the wrong way when that is odd.
  // Adding only its even part there gives the same bits otherwise, and the specification's ties.
  ByteRounding rounding = output.params.rounding();
  const std::int32_t even_part = rounding.zero_point & ~1;
  rounding.zero_point -= even_part;
  AddTerms terms{a.params.scale / output.params.scale, b.params.scale / output.params.scale, 0};
  terms.offset = static_cast<float>(even_part) - std::fma(terms.a_ratio, static_cast<float>(a.params.zero_point),
                                                          terms.b_ratio * static_cast<float>(b.params.zero_point));
  combine(context, context.vectors().add, a, b, count, terms, rounding, output.values);
}

void mul(const Context& context, const ByteInput& a, const ByteInput& b, std::int64_t count, const ByteOutput& output) {
  const MulTerms terms{a.params.zero_point, b.params.zero_point, a.params.scale * b.params.scale / output.params.scale};
  combine(context, context.vectors().mul, a, b, count, terms, output.params.rounding(), output.values);
}

ByteTable make_table(ByteParams input, ByteParams output, FunctionRef<float(float)> function) {
  const ByteRounding from = input.rounding(), to = output.rounding();
  ByteTable table{};
  for (std::int32_t value = from.min; value <= from.max; ++value) {
    const float result = function(static_cast<float>(value - input.zero_point) * input.scale);
    table[value & 0xff] =
        static_cast<std::byte>(quantize_value(result, output.scale, output.zero_point, {to.min, to.max}));
  }
  return table;
}

void look_up(const Context& context, const std::byte* input, std::int64_t count, const ByteTable& table,
             std::byte* output) {
  share(context, count, [&](std::int64_t first, std::size_t size) {
    context.vectors().look_up(input + first, size, table.data(), output + first);
  });
}

void map_floats(const Context& context, FloatFunction function, const float* input, std::int64_t count, float* output) {
  share(context, count, [&](std::int64_t first, std::size_t size) {
    context.vectors().map_floats(function, input + first, size, output + first);
  });
}

Range finite_bounds(const Context& context, const float* input, std::int64_t count) {
  Range bounds{std::numeric_limits<float>::infinity(), -std::numeric_limits<float>::infinity()};
  std::mutex mutex;
  share(context, count, [&, none = bounds](std::int64_t first, std::size_t size) {
    Range part = none;
    context.vectors().widen_bounds(input + first, size, &part.min, &part.max);
    const std::scoped_lock lock(mutex);
    bounds = {std::min(bounds.min, part.min), std::max(bounds.max, part.max)};
  });
  return bounds;
}

}  // namespace qfuse::kernels
