#include "kernels/context.h"

#include <omp.h>

#include <algorithm>

#include "core/error.h"
#include "core/memory.h"
#include "kernels/borrowed_threads.h"

namespace qfuse::kernels {

Context::Context(const Isa& isa, int threads) : isa_(isa), threads_(threads == 0 ? omp_get_max_threads() : threads) {
  if (threads < 0) fail_input("expected a number of threads of 0 or more, found {}", threads);
}

std::byte* Context::scratch(std::size_t size) {
  if (size > scratch_size_) {
    scratch_ = allocate_bytes(size);
    scratch_size_ = size;
  }
  return scratch_.get();
}

void Context::parallel_for(std::int64_t count, std::int64_t item_cost,
                           FunctionRef<void(std::int64_t, std::int64_t)> work) const {
  constexpr std::int64_t kCostPerThread = 16384;
  if (count == 0) return;
  const std::int64_t shares = std::min({std::int64_t{threads_}, count, count * item_cost / kCostPerThread});
  if (shares <= 1) return work(0, count);
  if (const compute::ThreadPool* pool = BorrowedThreads::pool()) {
    return (*pool)(static_cast<int>(shares),
                   [&](int share) { work(count * share / shares, count * (share + 1) / shares); });
  }
  // The team keeps its size, because OpenMP runtimes end and restart threads when it changes.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
  for (std::int64_t share = 0; share < shares; ++share) work(count * share / shares, count * (share + 1) / shares);
}

}  // namespace qfuse::kernels
