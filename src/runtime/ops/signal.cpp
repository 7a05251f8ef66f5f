// Fourier transforms and the mel filter bank, computed in double.
#include <cmath>
#include <complex>
#include <unsupported/Eigen/FFT>

#include "core/convert.h"
#include "core/shape.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

using Complex = std::complex<double>;

/// Evenly spaced numbers in a tensor whose last axis holds their parts: one if they are real, else two.
template <class Part>
struct Signal {
  Part* first;
  std::int64_t count;
  std::int64_t step;
  std::int64_t parts;
};

/// Transforms one line at a time, and keeps its tables between calls.
class Fourier {
 public:
  /// Cuts the line to `length`, or pads it with zeros.
  void load(Signal<const double> line, std::int64_t length) {
    input_.assign(length, 0);
    for (std::int64_t i = 0; i < std::min(line.count, length); ++i)
      input_[i] = {line.first[i * line.step], line.parts == 2 ? line.first[i * line.step + 1] : 0};
  }

  void apply_window(const std::vector<double>& window) {
    for (std::size_t i = 0; i < window.size(); ++i) input_[i] *= window[i];
  }

  /// Completes the first half of a real signal's spectrum.
  void mirror() {
    for (std::size_t i = input_.size() / 2 + 1; i < input_.size(); ++i)
      input_[i] = std::conj(input_[input_.size() - i]);
  }

  /// Stores as much of the result as the line holds.
  void transform(bool inverse, Signal<double> line) {
    output_ = input_;
    // Eigen cannot take a single value, which is its own transform.
    if (const auto length = std::ssize(input_); length > 1) {
      inverse ? fft_.inv(output_.data(), input_.data(), length) : fft_.fwd(output_.data(), input_.data(), length);
    }
    for (std::int64_t i = 0; i < line.count; ++i) {
      line.first[i * line.step] = output_[i].real();
      if (line.parts == 2) line.first[i * line.step + 1] = output_[i].imag();
    }
  }

 private:
  Eigen::FFT<double> fft_;
  std::vector<Complex> input_, output_;
};

/// Input 0 in double.
Tensor read_signal(const Call& call) {
  const Shape& shape = call.input(0).shape();
  if (shape.size() < 2 || (shape.back() != 1 && shape.back() != 2))
    fail_input("expected a signal whose last axis is 1 for real or 2 for complex, found {}", shape_text(shape));
  return converted(call.input(0), ElementType::float64);
}

std::int64_t checked_length(std::string_view name, std::int64_t length) {
  constexpr std::int64_t kGreatest = std::int64_t{1} << 30;  // Eigen counts in int
  if (length < 1 || length >= kGreatest)
    fail_input("expected a positive {} below {}, found {}", name, kGreatest, length);
  return length;
}

class Dft {
 public:
  /// The axis is an attribute before opset 20, and an input from then on.
  explicit Dft(Setup& setup)
      : axis_(setup.integer("axis", -2)), inverse_(setup.flag("inverse")), one_sided_(setup.flag("onesided")) {}

  void operator()(Call& call) {
    const Tensor signal = read_signal(call);
    Shape shape = signal.shape();
    const std::size_t axis = resolve_axis(call.scalar_or<std::int64_t>(2, axis_), shape.size());
    if (axis + 1 == shape.size()) fail_input("the last axis holds the parts of a number, and cannot be transformed");
    const std::int64_t given = shape[axis], parts = shape.back();
    if (one_sided_ && parts != (inverse_ ? 2 : 1))
      fail_input("expected a {} input for this one-sided transform, found {}", inverse_ ? "complex" : "real",
                 shape_text(shape));
    const bool to_real = one_sided_ && inverse_;
    const std::int64_t length =
        checked_length("dft_length", call.scalar_or<std::int64_t>(1, to_real ? 2 * (given - 1) : given));
    const std::int64_t kept = shape[axis] = one_sided_ && !inverse_ ? length / 2 + 1 : length;
    const std::int64_t output_parts = shape.back() = to_real ? 1 : 2;
    Tensor result = call.temporary(ElementType::float64, shape);

    const std::int64_t inner = element_count(shape, axis + 1, shape.size() - 1);
    for (std::int64_t line = 0; line < element_count(shape, 0, axis) * inner; ++line) {
      const auto start = [&](std::int64_t count) {
        return count == 0 ? 0 : line / inner * count * inner + line % inner;
      };
      fourier_.load({signal.values<double>().data() + start(given) * parts, given, inner * parts, parts}, length);
      if (to_real) fourier_.mirror();
      fourier_.transform(
          inverse_, {&result.values<double>()[start(kept) * output_parts], kept, inner * output_parts, output_parts});
    }
    call.set_output(converted(result, call.input(0).type()));
  }

 private:
  std::int64_t axis_;
  bool inverse_, one_sided_;
  Fourier fourier_;
};

class Stft {
 public:
  explicit Stft(Setup& setup) : one_sided_(setup.flag("onesided", true)) {}

  void operator()(Call& call) {
    const Tensor signal = read_signal(call);
    if (signal.rank() != 3) fail_input("expected a signal of 3 axes, found the shape {}", shape_text(signal.shape()));
    const std::int64_t batch = signal.shape()[0], samples = signal.shape()[1], parts = signal.shape()[2];
    const bool windowed = call.optional_input(2) != nullptr;
    const std::vector<double> window = windowed ? to_vector<double>(call.input(2)) : std::vector<double>{};
    const std::int64_t step = checked_length("frame_step", to_scalar<std::int64_t>(call.input(1)));
    const std::int64_t length =
        checked_length("frame_length", call.scalar_or<std::int64_t>(3, windowed ? std::ssize(window) : samples));
    if (windowed && std::ssize(window) != length)
      fail_input("expected a window of {} values, found {}", length, window.size());
    if (length > samples) fail_input("a frame of {} does not fit a signal of {}", length, samples);

    const std::int64_t frames = (samples - length) / step + 1, bins = one_sided_ ? length / 2 + 1 : length;
    Tensor result = call.temporary(ElementType::float64, {batch, frames, bins, 2});
    for (std::int64_t frame = 0; frame < batch * frames; ++frame) {
      const std::int64_t start = frame / frames * samples + frame % frames * step;
      fourier_.load({&signal.values<double>()[start * parts], length, parts, parts}, length);
      fourier_.apply_window(window);
      fourier_.transform(/*inverse=*/false, {&result.values<double>()[frame * bins * 2], bins, 2, 2});
    }
    call.set_output(converted(result, call.input(0).type()));
  }

 private:
  bool one_sided_;
  Fourier fourier_;
};

/// The spectrogram bins at which the triangles start, peak and end; band i has entries i to i + 2.
Shape mel_corners(const Call& call, std::int64_t bands, std::int64_t dft_length) {
  const auto rate = to_scalar<double>(call.input(2)), lower = to_scalar<double>(call.input(3)),
             upper = to_scalar<double>(call.input(4));
  if (!(rate > 0 && lower >= 0 && lower <= upper && std::isfinite(upper)))
    fail_input("edges of {} and {} Hz do not suit a sample rate of {}", lower, upper, rate);
  // Mels are proportional to this logarithm, and the factor cancels on the way back.
  constexpr double kKneeHertz = 700;
  const double low = std::log1p(lower / kKneeHertz), high = std::log1p(upper / kKneeHertz);
  const std::int64_t last_bin = dft_length / 2;
  Shape corners(bands + 2);
  for (std::size_t i = 0; i < corners.size(); ++i) {
    // The last corner stays one step short of the upper edge, as in ONNX's tests.
    const double share = static_cast<double>(i) / static_cast<double>(corners.size());
    const double hertz = kKneeHertz * std::expm1(low + share * (high - low));
    const double bin = std::floor(static_cast<double>(dft_length + 1) * hertz / rate);
    if (bin > static_cast<double>(last_bin)) fail_input("an edge of {} Hz is above half the rate of {}", upper, rate);
    corners[i] = static_cast<std::int64_t>(bin);
  }
  return corners;
}

Operator mel_weight_matrix(Setup& setup) {
  return [type = static_cast<ElementType>(setup.integer("output_datatype", 1))](Call& call) {
    const std::int64_t bands = checked_length("num_mel_bins", to_scalar<std::int64_t>(call.input(0))),
                       dft_length = checked_length("dft_length", to_scalar<std::int64_t>(call.input(1)));
    Tensor matrix(ElementType::float64, {dft_length / 2 + 1, bands});
    const Shape corners = mel_corners(call, bands, dft_length);
    for (std::int64_t band = 0; band < bands; ++band) {
      const std::int64_t peak = corners[band + 1];
      for (std::int64_t bin = corners[band]; bin <= corners[band + 2]; ++bin) {
        const std::int64_t foot = corners[bin < peak ? band : band + 2];
        matrix.values<double>()[bin * bands + band] =
            bin == peak ? 1 : static_cast<double>(std::abs(bin - foot)) / static_cast<double>(std::abs(peak - foot));
      }
    }
    call.set_output(converted(matrix, type));
  };
}

constexpr OpEntry kSignalOps[] = {
    {"DFT", create<Dft>},
    {.op = "MelWeightMatrix", .create = mel_weight_matrix, .takes_half = true},
    {"STFT", create<Stft>},
};

}  // namespace

std::span<const OpEntry> signal_ops() { return kSignalOps; }

}  // namespace qfuse::runtime
