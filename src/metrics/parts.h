// The things that a model is judged by. One figure for a whole output can hide damage: boxes in pixels drown the scores
// beside them, and a large common offset drowns the differences between logits.
#pragma once

#include "metrics/decisions.h"
#include "metrics/errors.h"

namespace qfuse::metrics {

struct Part {
  enum class View {
    plain,
    centred,     // each row less its mean
    divergence,  // of the distributions that a language model's logits stand for
  };

  std::string output;
  std::string description;  // empty for the whole output as it is
  View view = View::plain;
  std::vector<std::string> values;  // pooled; the output itself, or what it is made of
};

/// An integer output is judged by the floats that decide it, and so is each of `decisions`.
std::vector<Part> parts_of(const ir::Graph& graph, std::span<const Decision> decisions);

/// The sum of squares that a part's error is compared with.
double signal_power(Part::View view, const Tensor& values);

/// Random directions, of a size at which the square of their product with an error is its noise-to-signal ratio.
/// `power` is the part's mean signal_power() per sample.
Tensor random_probe(Part::View view, const Tensor& values, double power, std::uint64_t seed);

class PartError {
 public:
  explicit PartError(Part::View view) : view_(view) {}

  void add(const Tensor& reference, const Tensor& actual);
  void end_sample();

  /// NaN if nothing could be compared.
  double sqnr_db() const;
  std::optional<double> divergence() const;

  /// What two standard errors of the noise come to. It is large where a few samples hold most of the noise.
  double uncertainty_db() const;

 private:
  Part::View view_;
  ErrorAccumulator error_;
  double divergence_ = 0;
  double rows_ = 0;
  double samples_ = 0;
  double noise_ = 0;
  double squared_noise_ = 0;  // summed over the samples
};

}  // namespace qfuse::metrics
