#include "runtime/weight_cache.h"

#include <atomic>

namespace qfuse::runtime {

std::shared_ptr<void> lease_cache(std::size_t bytes, std::int64_t rows) {
  constexpr std::size_t kBudget = std::size_t{1} << 30, kBudgetForManyRows = kBudget / 4;
  constexpr std::int64_t kManyRows = 128;
  static std::atomic<std::size_t> leased = 0;
  std::shared_ptr<void> lease(&leased, [bytes](void*) { leased -= bytes; });
  return (leased += bytes) <= (rows < kManyRows ? kBudget : kBudgetForManyRows) ? lease : nullptr;
}

}  // namespace qfuse::runtime
