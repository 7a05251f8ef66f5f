#pragma once

#include <utility>

#include "qfuse/kernels.h"

namespace qfuse::kernels {

/// While it lives, the kernels that this thread calls run on an engine's pool, if that is not empty.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(const compute::ThreadPool& pool) : outer_(std::exchange(slot(), pool ? &pool : nullptr)) {}
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;
  ~BorrowedThreads() { slot() = outer_; }

  /// Null for our own threads.
  static const compute::ThreadPool* pool() { return slot(); }

 private:
  static const compute::ThreadPool*& slot() {
    thread_local const compute::ThreadPool* current = nullptr;
    return current;
  }

  const compute::ThreadPool* outer_;
};

}  // namespace qfuse::kernels
