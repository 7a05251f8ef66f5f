// Gives each matrix its form as the fit reaches it. Only then is it known how much of its error the fit can take up, so
// what is left of the bytes is allocated anew each time.
#pragma once

#include "pipeline/sized/forms.h"

namespace qfuse::pipeline {

class Budget {
 public:
  /// The matrices must outlive it. `is_fitted` says whether layers will be.
  Budget(std::span<const SizedMatrix> matrices, const Settings& settings, double bytes, bool is_fitted);

  /// Spends the bytes of one matrix, unless that was done. `shares` are what BlockFit::observe() gave, or empty.
  MatrixForms::Parts decide(std::size_t matrix, std::span<const float> shares = {});

 private:
  /// Layers of one shape are usually of one kind, and fit about equally well.
  using Kind = std::pair<std::int64_t, std::int64_t>;

  struct LogMean {
    double sum = 0, count = 0;
  };

  Kind kind_of(std::size_t matrix) const;
  float expected_share(std::size_t matrix) const;
  /// For the matrices that wait.
  std::vector<Offers> expected_offers() const;
  double loaded_bytes(std::span<const std::size_t> chosen) const;
  /// With that much damage for each loaded byte.
  std::vector<std::size_t> allocate_at(double price, std::vector<Offers> offers) const;
  /// At the least price that keeps to the loaded bytes, or else at the highest.
  std::vector<std::size_t> allocate_within_memory(const std::vector<Offers>& offers) const;

  std::span<const SizedMatrix> matrices_;
  std::vector<MatrixForms> forms_;
  std::vector<std::size_t> waiting_;
  std::map<std::size_t, std::size_t> decided_;  // the form, by the matrix
  std::map<Kind, LogMean> shares_;
  double bytes_, loaded_bytes_;  // that are left
  bool is_fitted_;
  double highest_price_ = 0;
};

}  // namespace qfuse::pipeline
