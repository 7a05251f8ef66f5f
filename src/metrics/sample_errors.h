// What the errors of single samples say about the error on other data.
#pragma once

#include <vector>

namespace qfuse::metrics {

struct SampleErrors {
  struct Powers {
    double signal = 0;
    double noise = 0;
  };

  /// The SQNR that other data like these samples can be expected to keep; infinite if they show no error. It allows for
  /// two standard errors, and for a sample that is worse than any of them, as far as the spread of the worst ones
  /// suggests.
  double expected_db() const;

  /// The SQNR that nine samples in ten keep, each by itself. Infinite without samples.
  double weakest_db() const;

  void merge(const SampleErrors& other);

  std::vector<Powers> samples;
  /// For probabilities, whose error is as bad in a sample of zeros as in any other.
  bool is_absolute = true;
  /// The same holds where a sample has few numbers, which are now and then all near zero by chance.
  bool has_few_numbers = false;
  /// Each sample is a mean over many predictions, so none is far worse than the others.
  bool are_means = false;
};

}  // namespace qfuse::metrics
