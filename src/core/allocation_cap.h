#pragma once

#include <cstddef>

namespace qfuse {

/// While it lives, allocate_bytes() on this thread throws InputError for more than `bytes` at once. For work that is
/// optional, and whose size is not known until it has begun.
class AllocationCap {
 public:
  explicit AllocationCap(std::size_t bytes);
  AllocationCap(const AllocationCap&) = delete;
  AllocationCap& operator=(const AllocationCap&) = delete;
  ~AllocationCap();

  /// Throws InputError if `bytes` is above this thread's cap, or above the limit for any tensor.
  static void check(std::size_t bytes);

 private:
  std::size_t outer_;
};

}  // namespace qfuse
