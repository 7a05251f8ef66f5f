// Runs a chain of links, for any target of vector_kernels.h. It interprets each link once for a patch of several
// vectors, which stay in their registers from the first link to the last.
#pragma once

#include "kernels/simd/vector_kernels.h"

namespace qfuse::kernels {
namespace {

/// `Whole` promises that the last vector of a row is.
template <class Target, int Rows, int Vectors, bool Whole>
class ChainPatch {
  using Base = Simd<Target>;
  using Floats = typename Base::Floats;
  using Kind = Link::Kind;
  static constexpr std::ptrdiff_t kWidth = Base::kWidth;

 public:
  /// Its place is counted within the block. Only the last vector of a row may be partial.
  ChainPatch(const ChainBlock& block, std::ptrdiff_t row, std::ptrdiff_t column, std::size_t last_lanes)
      : row_(block.first_row + row), column_(block.first_column + column), last_lanes_(Whole ? kWidth : last_lanes) {
    if (block.sums) {
      load_sums(block, block.sums + row * Base::kSumsRowBytes + column * 4);
    } else {
      map([](Floats) { return Floats(0.0F); });
    }
  }

  void apply(const Link& link) {
    const Floats a(link.a), b(link.b);
    const auto gate = [=](Floats x) { return clamp(xsimd::fma(x, a, b), Floats(0.0F), Floats(1.0F)); };
    switch (link.kind) {
      case Kind::clamp: return map([=](Floats x) { return clamp(x, a, b); });
      case Kind::hard_sigmoid: return map(gate);
      case Kind::hard_swish: return map([=](Floats x) { return x * gate(x); });
      case Kind::leaky_relu: return map([=](Floats x) { return xsimd::select(x < 0.0F, x * a, x); });
      case Kind::sigmoid: return map([](Floats x) { return 1.0F / one_plus_decay(x); });
      case Kind::silu: return map([](Floats x) { return x / one_plus_decay(x); });
      case Kind::gelu: return map([](Floats x) { return gelu(x); });
      case Kind::gelu_tanh: return map([](Floats x) { return gelu_tanh(x); });
      default: return combine(link);
    }
  }

  void store_floats(const ChainBlock& block) const {
    float* const output = reinterpret_cast<float*>(block.output) + row_ * block.output_stride + column_;
    const std::ptrdiff_t stride = block.output_stride;
    each([&](int r, int v) { Base::store(x_[r][v], output + r * stride + v * kWidth, lanes(v)); });
  }

  void store_bytes(const ChainBlock& block, float factor, ByteRounding rounding) {
    if (factor != 1) map([=](Floats x) { return x * factor; });
    std::byte* const output = block.output + row_ * block.output_stride + column_;
    const std::ptrdiff_t stride = block.output_stride;
    if constexpr (requires { typename Target::Packer; }) {
      const typename Target::Packer packer(rounding);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        typename Target::Packer::Floats values[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) values[v] = Base::packable(x_[r][v]);
        packer.store(values, output + r * stride, static_cast<int>((Vectors - 1) * kWidth + last_lanes_));
      }
    } else {
      each([&](int r, int v) { Base::store_rounded(x_[r][v], rounding, output + r * stride + v * kWidth, lanes(v)); });
    }
  }

 private:
  static Floats clamp(Floats x, Floats min, Floats max) {
    return Target::lesser_or_second(max, Target::greater_or_second(min, x));
  }

  template <class Visit>
  static void each(Visit visit) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) visit(r, v);
    }
  }

  template <class Function>
  void map(Function function) {
    each([&](int r, int v) { x_[r][v] = function(Floats(x_[r][v])); });
  }

  std::size_t lanes(int vector) const { return vector + 1 < Vectors ? kWidth : last_lanes_; }

  void load_sums(const ChainBlock& block, const std::byte* sums) {
    const auto at = [=](int r, int v) { return sums + r * Base::kSumsRowBytes + v * sizeof(Floats); };
    if (!block.multipliers) return each([&](int r, int v) { x_[r][v] = Base::template load<Floats>(at(r, v)); });
    const float *const multipliers = block.multipliers + column_, *const bias = block.bias + column_;
    const auto scale = [&](auto multiplier) {
      each([&](int r, int v) {
        const Floats sum = xsimd::to_float(Base::template load<typename Base::Ints>(at(r, v)));
        x_[r][v] = xsimd::fma(sum, multiplier(r, Floats::load_unaligned(multipliers + v * kWidth)),
                              Floats::load_unaligned(bias + v * kWidth));
      });
    };
    if (!block.row_factors) return scale([](int, Floats multiplier) { return multiplier; });
    scale([&](int r, Floats multiplier) { return multiplier * block.row_factors[row_ + r]; });
  }

  void combine(const Link& link) {
    Floats y[Rows][Vectors];
    const std::ptrdiff_t stride = link.row_stride;
    const float* const floats = reinterpret_cast<const float*>(link.operand);
    const auto dequantize = [&](bool is_signed) {
      const std::byte* const bytes = link.operand + row_ * stride + column_;
      each([&](int r, int v) {
        y[r][v] =
            (xsimd::to_float(Base::load_bytes(bytes + r * stride + v * kWidth, is_signed, lanes(v))) - link.b) * link.a;
      });
    };
    if (link.form == Link::Form::floats && stride == 0 && link.kind == Kind::multiply) {  // the commonest by far
      const float* const factors = floats + column_;
      return each([&](int r, int v) { x_[r][v] *= Base::template load<Floats>(factors + v * kWidth, lanes(v)); });
    }
    if (link.form == Link::Form::floats) {
      const float* const values = floats + row_ * stride + column_;
      each([&](int r, int v) { y[r][v] = Base::template load<Floats>(values + r * stride + v * kWidth, lanes(v)); });
    } else if (link.form == Link::Form::column) {
      each([&](int r, int v) { y[r][v] = Floats(floats[(row_ + r) * stride]); });
    } else {
      link.form == Link::Form::int8 ? dequantize(true) : dequantize(false);
    }
    const auto with = [&](auto operation) { each([&](int r, int v) { x_[r][v] = operation(x_[r][v], y[r][v]); }); };
    switch (link.kind) {
      case Kind::add: return with([](Floats x, Floats other) { return x + other; });
      case Kind::subtract: return with([](Floats x, Floats other) { return x - other; });
      case Kind::subtract_from: return with([](Floats x, Floats other) { return other - x; });
      case Kind::multiply: return with([](Floats x, Floats other) { return x * other; });
      case Kind::divide: return with([](Floats x, Floats other) { return x / other; });
      default: return with([](Floats, Floats other) { return other; });
    }
  }

  Floats x_[Rows][Vectors];
  std::ptrdiff_t row_, column_;
  std::size_t last_lanes_;
};

template <class Target>
struct SimdChain {
  static constexpr std::ptrdiff_t kWidth = Simd<Target>::kWidth;

  /// From row `first` on, as many whole patches as there are. Returns the row after them.
  template <int Rows, int Vectors, bool Whole>
  [[gnu::flatten, gnu::noinline]] static std::ptrdiff_t run_patches(const ChainBlock& given, std::ptrdiff_t first,
                                                                    std::ptrdiff_t column, std::size_t last_lanes) {
    const ChainBlock block = given;
    const Link* const last = block.links + block.link_count - 1;
    const bool rounds = last->kind >= Link::Kind::to_uint8;
    const std::int32_t least = last->kind == Link::Kind::to_int8 ? -128 : 0;
    const ByteRounding rounding{rounds ? static_cast<std::int32_t>(last->b) : 0, least, least + 255};
    const Link* const end = rounds ? last : last + 1;
    const float factor = last->a;
    for (; first + Rows <= block.rows; first += Rows) {
      ChainPatch<Target, Rows, Vectors, Whole> patch(block, first, column, last_lanes);
      for (const Link* link = block.links; link < end; ++link) patch.apply(*link);
      rounds ? patch.store_bytes(block, factor, rounding) : patch.store_floats(block);
    }
    return first;
  }

  template <int Vectors = Target::kVectors>
  static void run_panel(const ChainBlock& block, std::ptrdiff_t column, std::ptrdiff_t columns) {
    if constexpr (Vectors > 1) {
      if (columns <= (Vectors - 1) * kWidth) return run_panel<Vectors - 1>(block, column, columns);
    }
    const std::size_t last_lanes = columns - (Vectors - 1) * kWidth;
    constexpr int kRows = (Vectors == 3 ? 3 : 2) * Target::kVectors / Vectors;
    const auto run_most = last_lanes == kWidth ? run_patches<kRows, Vectors, true> : run_patches<kRows, Vectors, false>;
    const std::ptrdiff_t done = block.rows < kRows ? 0 : run_most(block, 0, column, last_lanes);
    if (done < block.rows) run_patches<1, Vectors, false>(block, done, column, last_lanes);
  }

  static void run(const ChainBlock& block) {
    constexpr std::ptrdiff_t kPanel = Target::kVectors * kWidth;
    for (std::ptrdiff_t column = 0; column < block.columns; column += kPanel)
      run_panel(block, column, block.columns - column < kPanel ? block.columns - column : kPanel);
  }
};

}  // namespace
}  // namespace qfuse::kernels
