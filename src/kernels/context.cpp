#include "kernels/context.h"

#include <omp.h>

#include <algorithm>

#include "core/error.h"
#include "kernels/arena.h"
#include "kernels/borrowed_threads.h"
#include "kernels/team.h"

namespace qfuse::kernels {

Context::Context(const Isa& isa, int threads) : isa_(isa), threads_(threads == 0 ? omp_get_max_threads() : threads) {
  if (threads < 0) fail_input("expected a number of threads of 0 or more, found {}", threads);
}

std::byte* Context::scratch(std::size_t size, Use use) {
  auto& scratch = scratch_[static_cast<int>(use)];
  if (size > scratch.size) scratch = {allocate_streamed(size), size};
  return scratch.bytes.get() + (scratch.size - size) / 128 * 64;  // in the middle, as in BufferPool
}

void Context::parallel_for(std::int64_t count, std::int64_t item_cost,
                           FunctionRef<void(std::int64_t, std::int64_t)> work) const {
  constexpr std::int64_t kCostPerThread = 8192, kCostPerPiece = 16384, kMostPieces = 8;
  if (count == 0) return;
  const std::int64_t shares = std::min({std::int64_t{threads_}, count, count * item_cost / kCostPerThread});
  if (shares <= 1) return work(0, count);
  if (const compute::ThreadPool* pool = BorrowedThreads::pool()) {
    return (*pool)(static_cast<int>(shares),
                   [&](int share) { work(count * share / shares, count * (share + 1) / shares); });
  }
  const std::int64_t each =
      std::clamp<std::int64_t>(count * item_cost / shares / kCostPerPiece, 1, std::min(kMostPieces, count / shares));
  const std::int64_t pieces = shares * each;
  share_work(threads_, static_cast<int>(shares), static_cast<int>(each),
             [&](int piece) { work(count * piece / pieces, count * (piece + 1) / pieces); });
}

}  // namespace qfuse::kernels
