// Ops that draw random numbers.
#include "runtime/ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// The natural logarithm of a positive number. The last bit of std::log differs between C libraries.
double portable_log(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent), ratio = (fraction - 1) / (fraction + 1);
  double series = 0;  // of atanh(ratio) / ratio
  for (int power = 35; power > 0; power -= 2) series = series * ratio * ratio + 1.0 / power;
  return 2 * ratio * series + exponent * std::numbers::ln2;
}

/// C++ fixes what its engines yield but not what its distributions do, so those are written here.
class Stream {
 public:
  explicit Stream(Setup& setup) : engine_(seed_of(setup)), pinned_to_(setup.optional<std::string>(kPinnedTo)) {}

  void start_run() {
    if (!pinned_to_) return;
    const std::vector<std::uint8_t> bytes(pinned_to_->begin(), pinned_to_->end());
    std::seed_seq seeds(bytes.begin(), bytes.end());
    engine_.seed(seeds);
  }

  /// From 0 up to but not including 1, with `digits` binary digits.
  double uniform(int digits = 53) { return std::ldexp(static_cast<double>(engine_() >> (64 - digits)), -digits); }

  /// Marsaglia's polar method.
  double normal() {
    for (;;) {
      const double x = 2 * uniform() - 1, y = 2 * uniform() - 1, square = x * x + y * y;
      if (square > 0 && square < 1) return x * std::sqrt(-2 * portable_log(square) / square);
    }
  }

 private:
  static std::uint32_t seed_of(Setup& setup) {
    const std::optional<float> seed = setup.optional<float>("seed");
    return seed ? std::bit_cast<std::uint32_t>(*seed) : std::random_device{}();
  }

  std::mt19937_64 engine_;
  std::optional<std::string> pinned_to_;
};

int significant_digits(ElementType type) {
  switch (type) {
    case ElementType::bfloat16: return 8;
    case ElementType::float16: return 11;
    case ElementType::float32: return 24;
    case ElementType::float64: return 53;
    default: fail_input("expected to draw floats, found the type {}", type);
  }
}

struct Normal {
  explicit Normal(Setup& setup) : mean(setup.real("mean", 0)), scale(setup.real("scale", 1)) {}
  double draw(Stream& stream, int /*digits*/) const { return mean + scale * stream.normal(); }
  double mean, scale;
};

struct Uniform {
  explicit Uniform(Setup& setup) : low(setup.real("low", 0)), high(setup.real("high", 1)) {}
  /// More digits than the output has would let a draw from the unit interval round up to 1.
  double draw(Stream& stream, int digits) const { return low + (high - low) * stream.uniform(digits); }
  double low, high;
};

template <class Distribution>
void draw_output(Call& call, const Distribution& distribution, Stream& stream, ElementType type, const Shape& shape) {
  const int digits = significant_digits(type);
  Tensor draws = call.temporary(ElementType::float64, shape);
  stream.start_run();
  for (double& value : draws.values<double>()) value = distribution.draw(stream, digits);
  call.set_output(converted(draws, type));
}

ElementType dtype_or(Setup& setup, ElementType fallback) {
  return static_cast<ElementType>(setup.integer("dtype", static_cast<std::int64_t>(fallback)));
}

template <class Distribution>
Operator random(Setup& setup) {
  return [distribution = Distribution(setup), stream = Stream(setup), type = dtype_or(setup, ElementType::float32),
          shape = setup.required<Shape>("shape")](Call& call) mutable {
    draw_output(call, distribution, stream, type, shape);
  };
}

template <class Distribution>
Operator random_like(Setup& setup) {
  return [distribution = Distribution(setup), stream = Stream(setup),
          type = dtype_or(setup, ElementType::undefined)](Call& call) mutable {
    const Tensor& model = call.input(0);
    draw_output(call, distribution, stream, type == ElementType::undefined ? model.type() : type, model.shape());
  };
}

/// Turns log-probabilities into running totals of unnormalized probabilities.
void accumulate_weights(std::span<double> row) {
  const double greatest = *std::ranges::max_element(row);
  double total = 0;
  for (double& value : row) value = total += std::exp(value - greatest);
  if (std::isnan(total)) fail_input("expected log-probabilities with a finite maximum and no NaN");
}

Operator multinomial(Setup& setup) {
  const ElementType type = dtype_or(setup, ElementType::int32);
  if (type != ElementType::int32 && type != ElementType::int64) {
    fail_input("expected a dtype of int32 or int64, found {}", type);
  }
  return [type, stream = Stream(setup), count = setup.integer("sample_size", 1)](Call& call) mutable {
    const Shape& shape = call.input(0).shape();
    if (shape.size() != 2 || shape[1] == 0) {
      fail_input("expected a batch of one or more classes, found the shape {}", shape_text(shape));
    }
    std::vector<double> weights = to_vector<double>(call.input(0));
    Tensor classes = call.temporary(ElementType::int64, {shape[0], count});
    stream.start_run();
    for (std::int64_t sample = 0; sample < shape[0]; ++sample) {
      const std::span<double> totals = std::span(weights).subspan(sample * shape[1], shape[1]);
      accumulate_weights(totals);
      for (std::int64_t& drawn : classes.values<std::int64_t>().subspan(sample * count, count)) {
        drawn = std::upper_bound(totals.begin(), totals.end() - 1, stream.uniform() * totals.back()) - totals.begin();
      }
    }
    call.set_output(converted(classes, type));
  };
}

constexpr OpEntry kRandomOps[] = {
    {"Multinomial", multinomial},
    {"RandomNormal", random<Normal>},
    {.op = "RandomNormalLike", .create = random_like<Normal>, .takes_half = true},
    {"RandomUniform", random<Uniform>},
    {.op = "RandomUniformLike", .create = random_like<Uniform>, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> random_ops() { return kRandomOps; }

}  // namespace qfuse::runtime
