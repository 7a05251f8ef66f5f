#pragma once

#include <cstdint>
#include <memory>

#include "core/function_ref.h"
#include "kernels/isa.h"

namespace qfuse::kernels {

/// Where kernels run: an instruction set, a number of threads, and scratch memory. Serves one call at a time.
class Context {
 public:
  /// 0 threads means one per core.
  explicit Context(const Isa& isa, int threads = 1);

  const Isa& isa() const { return isa_; }
  const VectorKernels& vectors() const { return *isa_.vectors; }
  int threads() const { return threads_; }
  void set_threads(int threads) { threads_ = threads; }

  /// A kernel that pads an image can have work memory beside it, and the terms of its results.
  enum class Use { image, work, terms };

  /// Valid until the next call for the same use.
  std::byte* scratch(std::size_t size, Use use = Use::image);

  /// Shares [0, count) among the threads as `work(begin, end)`, which may throw only for want of memory. `item_cost` is
  /// roughly the vector instructions per item; a job too small to repay waking a thread stays on the caller's.
  void parallel_for(std::int64_t count, std::int64_t item_cost,
                    FunctionRef<void(std::int64_t, std::int64_t)> work) const;

 private:
  Isa isa_;
  int threads_;
  struct {
    std::shared_ptr<std::byte> bytes;
    std::size_t size = 0;
  } scratch_[3];
};

}  // namespace qfuse::kernels
