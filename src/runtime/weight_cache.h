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
  explicit Packed(bool from_constants) : from_constants_(from_constants) {}

  /// Whether a constant weight will not be kept.
  bool lacks_room(Call& call, std::size_t bytes, std::int64_t rows) {
    if (!from_constants_ || call.resources().keeps_all_weights) return false;
    if (!lease_) lease_ = lease_cache(bytes, rows);
    return !lease_;
  }

  template <class Make>
  std::shared_ptr<const Filter> get(Call& call, std::size_t bytes, std::int64_t rows, Make make) {
    if (kept_) return kept_;
    auto filter = std::make_shared<const Filter>(make());
    if (from_constants_ && !lacks_room(call, bytes, rows)) kept_ = filter;
    return filter;
  }

 private:
  bool from_constants_;
  std::shared_ptr<void> lease_;
  std::shared_ptr<const Filter> kept_;
};

}  // namespace qfuse::runtime
