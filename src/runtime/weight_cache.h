// A job runs models that may not fit in memory, and several at once. So all the matrices that its executors have packed
// share one budget, and beyond that they are packed again for each call. The results are the same either way.
#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Holds its bytes of the budget while it lives. Null if they are not to be had. Packing costs little beside a product
/// with many `rows`, so that gets less.
std::shared_ptr<void> lease_cache(std::size_t bytes, std::int64_t rows);

/// A Derived that obeys the budget.
template <class Filter>
class Packed {
 public:
  explicit Packed(std::shared_ptr<Kept> kept) : derived_(std::move(kept)) {}

  /// Whether a constant weight will not be kept.
  bool lacks_room(Call& call, std::size_t bytes, std::int64_t rows) {
    if (!derived_.is_kept() || call.resources().keeps_all_weights) return false;
    if (!lease_) lease_ = lease_cache(bytes, rows);
    return !lease_;
  }

  template <class Make>
  std::shared_ptr<const Filter> get(Call& call, std::size_t bytes, std::int64_t rows, Make make) {
    if (derived_.is_kept() && !lacks_room(call, bytes, rows)) return derived_.share(make);
    return std::make_shared<const Filter>(make());
  }

 private:
  std::shared_ptr<void> lease_;
  Derived<Filter> derived_;
};

}  // namespace qfuse::runtime
