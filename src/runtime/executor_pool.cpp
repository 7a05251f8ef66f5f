#include "runtime/executor_pool.h"

namespace qfuse::runtime {

ExecutorPool::ExecutorPool(const ir::Model& model, std::string isa, int threads)
    : first_(idle_.emplace_back(
          model, ExecutorOptions{.isa = std::move(isa), .threads = threads, .keeps_all_weights = true})) {}

ExecutorPool::Loan::Loan(ExecutorPool& pool) : pool_(pool) {
  const std::scoped_lock lock(pool.mutex_);
  if (pool.idle_.empty()) {
    held_.emplace_back(pool.first_, Executor::Sibling{});
  } else {
    held_.splice(held_.end(), pool.idle_, pool.idle_.begin());
  }
  ++pool.lent_;
}

ExecutorPool::Loan::~Loan() {
  const std::scoped_lock lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), held_);
  if (--pool_.lent_ > 0) return;
  try {
    pool_.first_.release_replaced_constants();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they stay until the next run ends
  }
}

}  // namespace qfuse::runtime
