#include "kernels/team.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

namespace qfuse::kernels {
namespace {

/// Spins until `is_ready`, or returns false after longer than the gaps between layers last.
template <class Condition>
bool spin_until(Condition is_ready) {
  constexpr std::chrono::microseconds kPatience{200};
  constexpr int kChecksPerClock = 64;
  for (std::chrono::steady_clock::time_point deadline{};;) {
    for (int check = 0; check < kChecksPerClock; ++check) {
      if (is_ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (deadline == std::chrono::steady_clock::time_point{}) deadline = now + kPatience;
    if (now > deadline) return false;
  }
}

class Team {
 public:
  explicit Team(int threads) : shares_(threads) {}

  void lead(int shares, int pieces_per_share, FunctionRef<void(int)> work) {
    const std::uint64_t pieces = std::uint64_t{1} * shares * pieces_per_share;
    const std::size_t used = std::min<std::size_t>(shares, shares_.size());
    work_ = &work;
    unfinished_.store(pieces, std::memory_order_relaxed);
    for (std::size_t i = 0; i < used; ++i)
      shares_[i].range.store(pieces * i / used | pieces * (i + 1) / used << kEndShift, std::memory_order_release);
    announce();
    help(0);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) std::this_thread::yield();
  }

  void follow(std::size_t thread) {
    for (std::uint32_t seen = 0;;) {
      if (!spin_until([&] { return news_.load() != seen; })) news_.wait(seen);
      seen = news_.load();
      if (dismissed_.load()) return;
      help(thread);
    }
  }

  void dismiss() {
    dismissed_.store(true);
    announce();
  }

 private:
  static constexpr int kEndShift = 32;

  /// The pieces that nobody has taken: the first in the low half, and their end in the high half.
  struct alignas(64) Share {
    std::atomic<std::uint64_t> range{0};

    /// The owner takes from the front and the others from the back, so each keeps to neighbouring data. -1 if empty.
    int take(bool is_owner) {
      for (std::uint64_t seen = range.load(std::memory_order_relaxed);;) {
        const auto first = static_cast<std::uint32_t>(seen), end = static_cast<std::uint32_t>(seen >> kEndShift);
        if (first == end) return -1;
        if (range.compare_exchange_weak(seen, is_owner ? seen + 1 : seen - (std::uint64_t{1} << kEndShift)))
          return static_cast<int>(is_owner ? first : end - 1);
      }
    }
  };

  void announce() {
    ++news_;
    news_.notify_all();
  }

  /// A piece that was taken keeps its job from ending, so `work_` is that job's.
  void help(std::size_t thread) {
    std::uint64_t done = 0;
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (int piece = 0; (piece = share.take(i == 0)) >= 0; ++done) (*work_)(piece);
    }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  std::vector<Share> shares_;
  const FunctionRef<void(int)>* work_ = nullptr;
  std::atomic<std::uint32_t> news_{0};
  std::atomic<bool> dismissed_{false};
  alignas(64) std::atomic<std::uint64_t> unfinished_{0};
};

/// The team that this thread leads, while that has no job.
thread_local Team* idle_team = nullptr;
thread_local std::uint64_t job_count = 0;

}  // namespace

void with_team(int threads, FunctionRef<void()> body) {
  if (threads == 0) threads = omp_get_max_threads();
  if (threads <= 1 || idle_team) return body();
  Team team(threads);
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() == 0) {
    idle_team = &team;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    idle_team = nullptr;
    team.dismiss();
  } else {
    team.follow(omp_get_thread_num());
  }
  if (failure) std::rethrow_exception(failure);
}

void share_work(int threads, int shares, int pieces_per_share, FunctionRef<void(int)> work) {
  ++job_count;
  with_team(std::max(threads, 2), [&] {
    Team* const team = std::exchange(idle_team, nullptr);
    team->lead(shares, pieces_per_share, work);
    idle_team = team;
  });
}

std::uint64_t jobs_shared() { return job_count; }

}  // namespace qfuse::kernels
