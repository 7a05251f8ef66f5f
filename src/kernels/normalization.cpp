#include "kernels/normalization.h"

#include "kernels/rounding.h"

namespace qfuse::kernels {
namespace {

/// Calls `work(index of the row's first element)` for each row that has any.
template <class Work>
void for_each_row(const Context& context, Rows rows, Work work) {
  context.parallel_for(rows.length == 0 ? 0 : rows.count, rows.length + 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) work(row * rows.length);
  });
}

/// In steps of the input. The mean is split, so that a small deviation from a large mean keeps its precision.
struct Moments {
  std::int32_t whole_mean;
  float rest_of_mean;
  double variance;

  float centred(std::uint8_t value) const { return static_cast<float>(value - whole_mean) - rest_of_mean; }
};

Moments moments_of(UnsignedBytes row, std::int64_t length) {
  constexpr std::int64_t kPart = 65536;  // so many squares fit in 32 bits
  std::int64_t sum = 0, squares = 0;
  for (std::int64_t first = 0; first < length; first += kPart) {
    std::uint32_t part_sum = 0, part_squares = 0;
    for (std::int64_t i = first, end = std::min(length, first + kPart); i < end; ++i) {
      part_sum += row[i];
      part_squares += static_cast<std::uint16_t>(row[i] * row[i]);
    }
    sum += part_sum;
    squares += part_squares;
  }
  const std::int64_t whole = (sum + length / 2) / length;
  const std::int64_t centred_squares = squares - whole * (2 * sum - whole * length);
  const auto count = static_cast<double>(length);
  const double rest = static_cast<double>(sum - whole * length) / count;
  return {static_cast<std::int32_t>(whole), static_cast<float>(rest),
          static_cast<double>(centred_squares) / count - rest * rest};
}

}  // namespace

void softmax(const Context& context, Rows rows, const ByteInput& input, const ByteOutput& output) {
  // By the distance below the row's maximum, in fixed point.
  constexpr double kOne = 1 << 30;
  std::array<std::int32_t, 256> exponentials{};
  for (int distance = 0; distance < 256; ++distance) {
    exponentials[distance] =
        static_cast<std::int32_t>(std::lrint(kOne * std::exp(-1.0 * distance * input.params.scale)));
  }
  for_each_row(context, rows, [&](std::int64_t start) {
    const UnsignedBytes row(input, start);
    std::uint8_t greatest = 0;
    for (std::int64_t i = 0; i < rows.length; ++i) greatest = std::max(greatest, row[i]);
    std::int64_t sum = 0;
    for (std::int64_t i = 0; i < rows.length; ++i) sum += exponentials[greatest - row[i]];
    const auto factor = static_cast<float>(1 / (static_cast<double>(sum) * output.params.scale));
    round_computed(context, rows.length, output.params.rounding(), output.values + start,
                   [&](std::int64_t first, std::int64_t size, float* values) {
                     for (std::int64_t i = 0; i < size; ++i)
                       values[i] = static_cast<float>(exponentials[greatest - row[first + i]]) * factor;
                   });
  });
}

void normalize(const Context& context, Rows rows, const Normalization& terms, const ByteInput& input,
               const ByteOutput& output) {
  const double scale = input.params.scale;
  const float per_step = 1 / output.params.scale;
  const ByteRounding rounding = output.params.rounding();
  for_each_row(context, rows, [&](std::int64_t start) {
    const UnsignedBytes row(input, start);
    const Moments moments = moments_of(row, rows.length);
    const auto factor = static_cast<float>(scale / std::sqrt(moments.variance * scale * scale + terms.epsilon));
    const auto result = [=](std::int64_t i, float gain, float shift) {
      return (moments.centred(row[i]) * factor * gain + shift) * per_step;
    };
    const std::int64_t entry = start / terms.run % std::ssize(terms.gains);
    const float *gains = &terms.gains[entry], *shifts = &terms.shifts[entry];
    round_computed(context, rows.length, rounding, output.values + start,
                   [=, run = terms.run](std::int64_t first, std::int64_t size, float* values) {
                     const std::int64_t end = first + size;
                     if (run == 1) {
                       for (auto i = first; i < end; ++i) values[i - first] = result(i, gains[i], shifts[i]);
                       return;
                     }
                     for (auto i = first, at = first / run; i < end; ++at) {
                       const float gain = gains[at], shift = shifts[at];
                       for (const auto stop = std::min(end, (at + 1) * run); i < stop; ++i)
                         values[i - first] = result(i, gain, shift);
                     }
                   });
  });
}

}  // namespace qfuse::kernels
