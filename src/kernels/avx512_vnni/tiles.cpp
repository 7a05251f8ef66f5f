#include "kernels/avx512bw/integer_vector.h"

namespace qfuse::kernels {
namespace {

struct Dense : Integers512 {
  static Vector input(const std::byte* step, int /*vector*/) { return broadcast(step); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return lanes(_mm512_dpbusd_epi32(raw(sum), raw(input), raw(weights)));
  }
};

struct Depthwise : Integers512 {
  static Vector input(const std::byte* channels, int vector) { return widen(channels, vector); }
  static Vector accumulate(Vector sum, Vector input, Vector weights) {
    return lanes(_mm512_dpwssd_epi32(raw(sum), raw(input), raw(weights)));
  }
};

template <int Vectors>
void interleave(const LineBundle bundle) {
  // Unpacking stays within each 128 bits, so groups of four channels go to their place first.
  const __m512i order = Dense::raw(Dense::Vector{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
  std::byte* output = bundle.output;
  for (std::ptrdiff_t pixel = 0; pixel < bundle.pixels; ++pixel, output += bundle.output_stride) {
    const auto line = [&](int index) {
      return _mm512_permutexvar_epi32(order, load_raw<__m512i>(bundle.lines[index] + pixel * bundle.pixel_stride));
    };
    const auto store = [&](int vector, __m512i quads) {
      if (vector >= Vectors) return;
      store_vector(output, vector, Dense::lanes(quads) ^ static_cast<std::int32_t>(bundle.flip_sign ? 0x80808080 : 0));
    };
    const __m512i a = line(0), b = line(1), c = line(2), d = line(3);
    const __m512i low_ab = _mm512_unpacklo_epi8(a, b), low_cd = _mm512_unpacklo_epi8(c, d);
    const __m512i high_ab = _mm512_unpackhi_epi8(a, b), high_cd = _mm512_unpackhi_epi8(c, d);
    store(0, _mm512_unpacklo_epi16(low_ab, low_cd));
    store(1, _mm512_unpackhi_epi16(low_ab, low_cd));
    store(2, _mm512_unpacklo_epi16(high_ab, high_cd));
    store(3, _mm512_unpackhi_epi16(high_ab, high_cd));
  }
}

void interleave_four(const LineBundle& bundle) {
  constexpr void (*kByVectors[])(LineBundle) = {interleave<1>, interleave<2>, interleave<3>, interleave<4>};
  kByVectors[bundle.vectors - 1](bundle);
}

}  // namespace

constinit const IntegerTiles kAvx512VnniTiles{.dense = tile_kernel<Dense>(),
                                              .depthwise = tile_kernel<Depthwise>(),
                                              .rounded = rounded_kernel<Dense>(),
                                              .bundles = {4, interleave_four, tile_kernel<OnBundles<Dense>>()},
                                              .winograd = winograd_kernels<Depthwise>(0.5F, 0.5F)};

}  // namespace qfuse::kernels
