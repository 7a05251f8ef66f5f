// The micro-kernels on rows of floats, for any target of vector_kernels.h.
#pragma once

#include "kernels/simd/vector_kernels.h"

namespace qfuse::kernels {
namespace {

template <class Target>
struct SimdRows {
  using Base = Simd<Target>;
  using Floats = typename Base::Floats;
  static constexpr std::size_t kWidth = Base::kWidth;

  static Floats load(const float* address, std::size_t lanes = kWidth) {
    return Base::template load<Floats>(address, lanes);
  }

  /// The first `lanes` of `values`, and `fill` in the others.
  static Floats padded(Floats values, std::size_t lanes, float fill) {
    if (lanes == kWidth) return values;
    const Floats indices = xsimd::to_float(Base::template load<typename Base::Ints>(Base::kLaneIndices));
    return xsimd::select(indices < static_cast<float>(lanes), values, Floats(fill));
  }

  /// The last, partial vector stays in a register between the passes, since moving one is slow.
  [[gnu::flatten]] static bool softmax(const float* input, std::size_t count, float scale, const float* mask,
                                       float* output) {
    const std::size_t rest = count % kWidth, whole = count - rest;
    const auto score = [=](std::size_t i, std::size_t lanes) {
      const Floats scaled = load(input + i, lanes) * scale;
      return mask ? scaled + load(mask + i, lanes) : scaled;
    };
    Floats last(-Base::kInfinity);
    if (rest > 0) last = padded(score(whole, rest), rest, -Base::kInfinity);
    Floats peaks = last;
    for (std::size_t i = 0; i < whole; i += kWidth) {
      const Floats scores = score(i, kWidth);
      scores.store_unaligned(output + i);
      peaks = xsimd::max(peaks, scores);
    }
    const float peak = xsimd::reduce_max(peaks);
    last = rest > 0 ? decay(last - peak) : Floats(0.0F);
    Floats sums = last;
    for (std::size_t i = 0; i < whole; i += kWidth) {
      const Floats weights = decay(load(output + i) - peak);
      weights.store_unaligned(output + i);
      sums += weights;
    }
    const float factor = 1 / xsimd::reduce_add(sums);
    for (std::size_t i = 0; i < whole; i += kWidth) (load(output + i) * factor).store_unaligned(output + i);
    if (rest > 0) Base::store(last * factor, output + whole, rest);
    return !__builtin_isnan(factor);
  }

  [[gnu::flatten]] static void quantize_quotients(const float* input, std::size_t count, float divisor, float scale,
                                                  ByteRounding rounding, std::byte* output) {
    // With an extreme scale the first quotient could overflow or vanish, where no reciprocal would follow it.
    const float both = scale > 1e-30F && scale < 1e30F ? divisor * scale : 0;
    Base::round_quotients(input, count, both, rounding, output, [=](Floats x) { return x / divisor / scale; });
  }

  /// Sums in float over short stretches and in double across them, so that a long row loses no precision.
  template <class Term>
  static double mean_of(const float* input, std::size_t count, Term term) {
    constexpr std::size_t kStretch = 1024;
    double total = 0;
    for (std::size_t first = 0; first < count; first += kStretch) {
      const std::size_t end = count - first < kStretch ? count : first + kStretch;
      Floats sums[] = {0.0F, 0.0F, 0.0F, 0.0F};  // several, since each addition waits for the last
      std::size_t done = first;
      for (; done + 4 * kWidth <= end; done += 4 * kWidth) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < 4; ++v) sums[v] += term(load(input + done + v * kWidth));
      }
      Base::by_vectors(end - done, [&](std::size_t i, std::size_t lanes) {
        sums[0] += padded(term(load(input + done + i, lanes)), lanes, 0);
      });
      total += xsimd::reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total / static_cast<double>(count);
  }

  [[gnu::flatten]] static RowMoments normalize(const float* input, std::size_t count, const NormTerms& given,
                                               float* output) {
    const NormTerms terms = given;
    const float mean = terms.centres ? mean_of(input, count, [](Floats x) { return x; }) : 0;
    const double variance = mean_of(input, count, [=](Floats x) { return (x - mean) * (x - mean); });
    const auto factor = static_cast<float>(1 / __builtin_sqrt(variance + terms.epsilon));
    Base::by_vectors(count, [=](std::size_t i, std::size_t lanes) {
      const Floats scaled = (load(input + i, lanes) - mean) * factor * load(terms.gains + i, lanes);
      Base::store(terms.shifts ? scaled + load(terms.shifts + i, lanes) : scaled, output + i, lanes);
    });
    return {mean, factor};
  }

  [[gnu::flatten]] static void extremes(const float* input, std::size_t count, float* min, float* max) {
    Floats low(*input), high(*input);
    auto has_nan = xsimd::isnan(low);
    for (; count > 2 * kWidth; count -= 2 * kWidth, input += 2 * kWidth) {
      const Floats a = load(input), b = load(input + kWidth);
      low = xsimd::min(low, xsimd::min(a, b));
      high = xsimd::max(high, xsimd::max(a, b));
      has_nan = has_nan | xsimd::isnan(a) | xsimd::isnan(b);
    }
    Base::by_vectors(count, [&](std::size_t i, std::size_t lanes) {
      const Floats values = padded(load(input + i, lanes), lanes, *input);
      low = xsimd::min(low, values);
      high = xsimd::max(high, values);
      has_nan = has_nan | xsimd::isnan(values);
    });
    *min = xsimd::any(has_nan) ? __builtin_nanf("") : xsimd::reduce_min(low);
    *max = xsimd::any(has_nan) ? __builtin_nanf("") : xsimd::reduce_max(high);
  }

  static constexpr bool kStreams = requires { Target::end_streams(); };

  [[gnu::flatten]] static void stream(const float* from, std::ptrdiff_t from_stride, float* to,
                                      std::ptrdiff_t to_stride, std::size_t count, std::ptrdiff_t rows) {
    for (std::ptrdiff_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
      std::size_t done = 0;
      if constexpr (kStreams) {
        // Only whole cache lines can pass by the caches.
        const std::size_t whole = reinterpret_cast<std::uintptr_t>(to) % 64 == 0 ? count / 16 * 16 : 0;
        for (; done < whole; done += kWidth) Target::stream(load(from + done), to + done);
      }
      Base::by_vectors(count - done, [=](std::size_t i, std::size_t lanes) {
        Base::store(load(from + done + i, lanes), to + done + i, lanes);
      });
    }
  }

  static void end_streams() {
    if constexpr (kStreams) Target::end_streams();
  }

  static constexpr RowKernels kernels() {
    return {softmax, normalize, extremes, quantize_quotients, stream, end_streams};
  }
};

}  // namespace
}  // namespace qfuse::kernels
