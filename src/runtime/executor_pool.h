#pragma once

#include "runtime/executor.h"

namespace qfuse::runtime {

/// An executor serves one run at a time, so each run borrows one, and another is made if all are busy. They share their
/// packed weights, and let go of the constants that those replace.
class ExecutorPool {
 public:
  ExecutorPool(const ir::Model& model, std::string isa, int threads);

  class Loan {
   public:
    explicit Loan(ExecutorPool& pool);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    Executor& operator*() { return held_.front(); }
    Executor* operator->() { return &held_.front(); }

   private:
    ExecutorPool& pool_;
    std::list<Executor> held_;
  };

  /// For what no run changes.
  const Executor& first() const { return first_; }

 private:
  std::mutex mutex_;
  std::list<Executor> idle_;
  Executor& first_;
  int lent_ = 0;
};

}  // namespace qfuse::runtime
