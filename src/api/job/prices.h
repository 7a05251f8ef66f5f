// What more precision costs in time and size, and how much of it the options allow.
#pragma once

#include "api/job/ladder.h"
#include "api/job/remedies.h"

namespace qfuse::job {

/// A node's levels are its treatments.
constexpr std::size_t level_of(Treatment treatment) { return static_cast<std::size_t>(treatment); }

/// A null product stands for an op without a weight.
class PriceList {
 public:
  explicit PriceList(const Diagnosis& diagnosis);

  Ladder treatments(const qdq::Product* product) const;
  /// From 8 bits to 16.
  Ladder wider_activations(const qdq::Product* product) const;
  /// From 4 bits to 8.
  Ladder wider_weights(const qdq::Product& product) const;

  /// With `cheap_only`, it allows no product to leave the integer kernels.
  Price budget(bool cheap_only) const;

 private:
  double work_of(const qdq::Product& product) const;
  double time_share(const qdq::Product& product, double count) const;
  bool stays_float(const qdq::Product& product) const;
  bool is_on_integers(const qdq::Product& product) const;

  const Diagnosis& facts_;
  double total_work_ = 1;
  double total_bytes_ = 1;
};

}  // namespace qfuse::job
