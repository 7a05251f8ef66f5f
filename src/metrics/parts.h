// The things that a model is judged by. One figure for a whole output can hide damage: boxes in pixels drown the scores
// beside them, and a large common offset drowns the differences between logits.
#pragma once

#include "metrics/decisions.h"
#include "metrics/errors.h"
#include "metrics/sample_errors.h"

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

/// The SQNR that a language model's mean divergence counts as.
double divergence_db(double nats);

/// Whether an output holds a language model's logits.
bool predicts_tokens(const ir::Graph& graph);

/// False where the graph shows that rows of this length are something else, such as a waveform or an embedding.
bool may_hold_class_scores(const ir::Value& output, std::int64_t row_length);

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

  const SampleErrors& by_sample() const { return by_sample_; }

 private:
  Part::View view_;
  ErrorAccumulator error_;
  double divergence_ = 0;
  double rows_ = 0;
  SampleErrors by_sample_;
  SampleErrors::Powers ended_;  // of the samples so far
  std::size_t numbers_ = 0;     // in this sample
};

}  // namespace qfuse::metrics
